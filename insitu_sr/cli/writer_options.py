"""The options of `reduce` and `plugin` that configure the writer, and the parser of `--set`."""

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from insitu_sr.cli.options import parse_periodic, parse_scale

if TYPE_CHECKING:
    from insitu_sr.workflows.settings import Rule, Settings

Psnr = Annotated[
    float | None,
    typer.Option(
        metavar="DB", help="The minimum PSNR of each step and component. Default: 40. 0 keeps only a coarse grid."
    ),
]
Ratio = Annotated[
    float | None, typer.Option(metavar="R", help="The minimum compression ratio, at the best quality that fits.")
]
MaxRelativeError = Annotated[
    float | None, typer.Option(metavar="F", help="A bound on every value's error, as a fraction of that value.")
]
ValueRange = Annotated[
    float | None, typer.Option(metavar="RANGE", help="The range that --psnr refers to. Default: each step's own.")
]
KeyframeInterval = Annotated[
    int | None,
    typer.Option(metavar="N", help="The maximum distance between steps that decode on their own. Default: 32."),
]
Effort = Annotated[
    str | None, typer.Option(metavar="auto|fast|best", help="How much time to spend to save bytes. Default: auto.")
]
Threads = Annotated[
    str, typer.Option(metavar="N|auto", help="The threads that encode on each rank. auto takes the rank's cores.")
]
ScaleFactors = Annotated[
    str, typer.Option(metavar="4|4,5,6", help="The coarse grid's downsampling factor, or one for each axis.")
]
PeriodicAxes = Annotated[str | None, typer.Option(metavar="all|0,2", help="The periodic axes.")]
Rules = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="PATTERN:KEY=VALUE",
        help="An option for the variables that match a pattern, such as 'rho*:psnr=60'; repeat for more.",
    ),
]


def _parse_flag(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(f"the value must be true or false, not {text!r}")
    return text.lower() == "true"


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"the value must be a number, not {text!r}") from None


# The core validates the values that stay text.
_VALUE_PARSERS: dict[str, Callable[[str], Any]] = {
    "psnr": _parse_number,
    "ratio": _parse_number,
    "max_error": str,
    "max_relative_error": _parse_number,
    "value_range": _parse_number,
    "keyframe_interval": str,
    "effort": str,
    "scale": parse_scale,
    "filter": str,
    "exact": _parse_flag,
    "periodic": lambda text: text != "none" and parse_periodic(text),
    "fill_value": _parse_number,
}


def _parse_rule(text: str) -> "Rule":
    from insitu_sr.core.options import Options
    from insitu_sr.workflows.settings import Rule, check_options

    if not (match := re.fullmatch(r"(.+):([\w-]+)=(.+)", text)):
        raise ValueError(f"--set takes PATTERN:KEY=VALUE, such as 'rho*:psnr=60', not {text!r}")
    key = match[2].replace("-", "_")
    try:
        if key not in _VALUE_PARSERS:
            raise ValueError(f"there is no key {match[2]!r}: the keys are {', '.join(_VALUE_PARSERS)}")
        value = _VALUE_PARSERS[key](match[3])
        check_options(Options(**{key: value}))
    except ValueError as error:
        raise ValueError(f"--set {text!r}: {error}") from None
    return Rule(text, match[1], key, value)


def parse_settings(parameters: Mapping[str, Any]) -> "Settings":
    """Return the writer's options among a command's `parameters`, combined with the values of --set."""
    from insitu_sr.core.options import Options
    from insitu_sr.workflows.settings import Settings, check_options

    values = {key: parameters[key] for key in _VALUE_PARSERS if parameters.get(key) is not None}
    values |= {key: _VALUE_PARSERS[key](values[key]) for key in ("scale", "periodic") if key in values}
    defaults = Options(**values | {"exact": values.get("exact") or None})
    check_options(defaults)
    return Settings(defaults, [_parse_rule(text) for text in parameters["rules"] or ()])
