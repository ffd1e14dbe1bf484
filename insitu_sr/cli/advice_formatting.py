"""The output of `advise`."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict

from insitu_sr.cli.terminal import print_json, print_table
from insitu_sr.workflows.advise import DEFAULT_SETTING, Advice, Trial


def print_advice_json(all_advice: Sequence[Advice]) -> None:
    """Print `all_advice` by variable name. That of a single variable is also at the top level."""
    variables = {advice.variable: asdict(advice) for advice in all_advice}
    only_variable = asdict(all_advice[0]) if len(all_advice) == 1 else {}
    print_json(only_variable | {"variables": variables})


def print_advice(all_advice: Sequence[Advice], reduce_arguments: Sequence[str]) -> None:
    """Print the trials of `all_advice`, and how to apply its choices. `reduce_arguments` go into `reduce`."""
    header = "setting", "ratio", "PSNR, dB", "max error", "drift", "write time, ms per step"
    for advice in all_advice:
        print(f"Settings tried on {advice.variable} ({advice.sample}):\n")
        print_table([header, *map(_format_trial, advice.trials)])
        print()
    print("PSNR and drift are those of the worst step and component, decoded without a neural network.")
    print("Drift is the error of a step's sum, relative to the sum of its magnitudes.")
    chosen = all_advice[0].chosen  # The setting follows from the target, so it is the same for all variables.
    if chosen and all(advice.chosen for advice in all_advice):
        keywords = [] if chosen.option == DEFAULT_SETTING[0] else [chosen.setting]
        options = [f"--{keyword}" for keyword in keywords]
        variables = [f"--var={advice.variable}" for advice in all_advice]
        print(f"\n{all_advice[0].reason}: {chosen.setting}\nApply it with one of these:\n")
        print(", ".join(['insitu_sr.Writer("run.bp"', "comm=comm", *keywords]) + ")")
        print(shlex.join(["insitu-sr", "reduce", *reduce_arguments, *options]))
        print(shlex.join(["insitu-sr", "plugin", "--io=NAME", *variables, "--order=c", *options]))


def _format_trial(trial: Trial) -> tuple[str, ...]:
    return (
        trial.setting,
        f"{trial.ratio:,.1f}",
        f"{trial.psnr:.1f}",
        f"{trial.max_error:.3g}",
        f"{trial.drift:.1e}",
        f"{1e3 * trial.step_seconds:.3g}",
    )
