"""`reconstruct`: from a run to a full-resolution file."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from insitu_sr.analysis.lost_steps import find_lost_steps, select_step_indices
from insitu_sr.core.attributes import Attributes
from insitu_sr.core.filesystem import check_output, get_fingerprint
from insitu_sr.core.geometry import Shape
from insitu_sr.core.progress import Progress
from insitu_sr.formats.dataset import Dataset
from insitu_sr.formats.output.dataset_writer import WriteOptions, write_resumably
from insitu_sr.formats.output.partial_output import get_partial_directory
from insitu_sr.formats.read_options import ReadOptions
from insitu_sr.formats.registry import INPUT_FORMATS, get_output_format, open_dataset
from insitu_sr.models.loading import load_upscaler
from insitu_sr.parallel.communicator import Communicator
from insitu_sr.reader.dataset_view import as_dataset, resample_variable
from insitu_sr.reader.estimation.error_estimate import estimate_error, get_fit_digest
from insitu_sr.reader.resampling import Factors
from insitu_sr.reader.run import Model, Run
from insitu_sr.reader.variable import ResampledVariable, Variable
from insitu_sr.storage.cache import CACHE
from insitu_sr.storage.discovery import is_run
from insitu_sr.storage.result_cache import get_code_digest
from insitu_sr.storage.stored_run import LostStepError, StoredVariable
from insitu_sr.workflows.damage import VariableDamage, handle_lost_steps, scan_damage
from insitu_sr.workflows.memory_budget import divide_memory
from insitu_sr.workflows.upscale_series import upscale_dataset


def get_default_output(input_path: Path) -> Path:
    """Return NAME.sr.bp beside `input_path`."""
    path = input_path if input_path.name not in ("", "..") else input_path.resolve()
    return path.with_name(f"{path.stem if path.suffix.lower() in INPUT_FORMATS else path.name}.sr.bp")


@dataclass(frozen=True)
class ReconstructionRequest:
    """The options of `reconstruct` that determine its output."""

    names: Sequence[str] = ()  # of the variables; by default, all
    model: Model | None = None
    steps: slice = field(default_factory=lambda: slice(None))
    scale: Factors | None = None
    shape: Shape | None = None
    region: Sequence[slice] | None = None
    session: int | None = None
    device: str = "auto"
    memory_limit: int | None = None  # for each process, in bytes


@dataclass(frozen=True)
class ReconstructionResult:
    """What `reconstruct` reports."""

    error_attrs: dict[str, Attributes]  # by variable: the method and its estimated error
    lost_steps: Sequence[int] = ()  # among the requested ones, in whole or in part
    masked_steps: Mapping[str, Sequence[int]] = field(
        default_factory=dict
    )  # by variable: those with NaN in lost blocks


def _estimate_error_attributes(
    variable: Variable, run_steps: range, progress: Progress, communicator: Communicator
) -> Attributes:
    """Return the error of `variable` on its original grid over `run_steps`, or nothing if it is lossless."""
    reconstructor = variable.reconstructor
    stored = reconstructor.variable
    steps = select_step_indices(stored, run_steps)
    bound, has_coarse_fields = communicator.run_on_root(
        lambda: (stored.get_max_bound(steps), any(item.has_coarse_fields for _, item in stored.iter_summaries(steps)))
    )
    if bound == 0:
        return {}
    if bound is None and communicator.size > 1:
        reconstructor.broadcast_fit(communicator, steps)
    if has_coarse_fields:  # The ranks share the upscaling of the sketched tiles.
        estimate = estimate_error(reconstructor, steps, progress, communicator)
    else:
        estimate = communicator.run_on_root(lambda: estimate_error(reconstructor, steps, progress))
    return estimate.to_attributes() | ({} if bound is None else {"max_error": bound})


def _prepare_coarse_series(
    path: Path, request: ReconstructionRequest, stack: ExitStack
) -> tuple[Dataset, ReconstructionResult]:
    """Return the lazily upscaled dataset of a file that is not a run. `stack` keeps the file open."""
    coarse = stack.enter_context(open_dataset(path, ReadOptions(request.names, is_time_first=True)))
    if request.model is None:
        raise ValueError(f"{path} is not a run, so it has no samples to fit: pass --model to upscale it")
    if request.region is not None or request.memory_limit is not None:
        raise ValueError(f"{path} is not a run, so only its full grid can be upscaled: omit --region and --memory")
    upscaler = load_upscaler(request.model, request.device)
    dataset = upscale_dataset(coarse, upscaler, request.scale, request.shape).select_steps(request.steps)
    method_attrs: Attributes = {"restored_by": f"{upscaler.name}, with no error estimate"}
    error_attrs = {name: method_attrs if series.shape else {} for name, series in dataset.variables.items()}
    return dataset, ReconstructionResult(error_attrs)


def _open_run_dataset(
    run: Run, request: ReconstructionRequest, output_format: str
) -> tuple[Dataset, dict[str, VariableDamage]]:
    """Return the lazily reconstructed dataset at all steps, with NaN in lost blocks, and each variable's damage."""
    dataset = as_dataset(run, request.names, scale=request.scale, shape=request.shape, region=request.region)
    extra_names = sorted({name for step_extras in dataset.extras for name in step_extras})
    if output_format != "bp" and extra_names:
        raise ValueError(
            f"only a .bp file can hold {', '.join(extra_names)}: write one, or select other variables with --var"
        )
    damage = {}
    for name, series in dataset.variables.items():
        view: Variable | ResampledVariable = run[name]
        if name in request.names or not series.is_coordinate:
            view = resample_variable(run[name], request.scale, request.shape, request.region)
        if len(series) == len(view):  # Attributes that change are rebuilt for another grid, without their lost steps.
            target = view.target if isinstance(view, ResampledVariable) else None
            damage[name] = VariableDamage(run.stored.variables[name], series, target)
    variables = dataset.variables | {name: item.mask_lost_blocks() for name, item in damage.items()}
    return replace(dataset, variables=variables), damage


class _Reconstruction:
    """Writes `request` from `input_path` to `output_path`. The parameters are those of `reconstruct_file`."""

    def __init__(
        self, input_path: Path, output_path: Path, request: ReconstructionRequest, force: bool, options: WriteOptions
    ) -> None:
        self._input_path = input_path
        self._output_path = output_path
        self._request = request
        self._force = force
        self._options = options
        self._communicator = options.communicator
        self._output_format = get_output_format(output_path)

    def _check_output(self) -> None:
        self._communicator.run_on_root(lambda: check_output(self._output_path, self._force, self._input_path))

    def _write(self, dataset: Dataset, get_state: Callable[[], object]) -> None:
        """Write `dataset`. A partial output is resumed only if `get_state()` and all inputs are unchanged."""

        def compute_identity() -> str:
            model_fingerprint = get_fingerprint(Path(self._request.model)) if self._request.model else None
            inputs = get_code_digest(), self._request, get_fingerprint(self._input_path), model_fingerprint, get_state()
            return hashlib.sha256(repr(inputs).encode()).hexdigest()

        identity = self._communicator.run_on_root(compute_identity)
        write_resumably(self._output_path, dataset, identity, self._force, self._options)

    def upscale_series(self) -> ReconstructionResult:
        """Upscale an input that is not a run."""
        with ExitStack() as stack:
            dataset, result = _prepare_coarse_series(self._input_path, self._request, stack)
            self._check_output()
            self._write(dataset, lambda: None)
        return result

    def restore_run(self, run: Run) -> ReconstructionResult:
        """Restore the input `run`. If a step proves to be lost, the output starts again without it."""
        self._check_output()
        dataset, damage = _open_run_dataset(run, self._request, self._output_format)
        if self._request.memory_limit is not None:
            box_bytes, CACHE.max_bytes = divide_memory(self._request.memory_limit, dataset.variables.values())
            self._options = replace(self._options, max_bytes=box_bytes)
        steps = range(len(run.times))[self._request.steps]
        lost_steps, is_resumed = self._communicator.run_on_root(
            lambda: (
                find_lost_steps(run.stored, damage, steps, StoredVariable.is_known_lost),
                get_partial_directory(self._output_path).exists(),
            )
        )
        error_attrs = None
        if not lost_steps and not is_resumed:  # An earlier attempt's damage is known only from the checksums.
            with suppress(LostStepError):
                error_attrs = self._write_steps(run, dataset.select_steps(self._request.steps), steps, None)
        if error_attrs is None:
            scan_damage(damage, steps, self._communicator)
            lost_indices = {name: sorted(item.lost_indices) for name, item in damage.items() if item.lost_indices}
            if lost_steps or lost_indices:
                dataset = handle_lost_steps(damage, dataset, steps, self._output_format)
            dataset = dataset.select_steps(self._request.steps)
            dataset = dataset.drop_empty_steps() if lost_steps or lost_indices else dataset
            error_attrs = self._write_steps(run, dataset, steps, lost_indices or None)
        masked_steps = {}
        for name, item in damage.items():
            item.merge_ranks(self._communicator)
            lost_steps += item.stored.run_steps[sorted(item.damaged_indices)].tolist()
            if masked_indices := sorted(item.damaged_indices - item.lost_indices):
                masked_steps[name] = item.stored.run_steps[masked_indices].tolist()
        return ReconstructionResult(error_attrs, sorted(set(lost_steps)), masked_steps)

    def _write_steps(self, run: Run, dataset: Dataset, steps: range, losses: object) -> dict[str, Attributes]:
        """Write `dataset`, which is `steps` of `run` without `losses`, with its estimated errors, and return those.

        Rank 0 fits the model, and all ranks take part in the estimate.
        """
        error_attrs = {
            name: _estimate_error_attributes(run[name], steps, self._options.progress, self._communicator)
            for name in dataset.variables
        }
        variables = {
            name: replace(series, attrs=series.attrs | error_attrs[name]) for name, series in dataset.variables.items()
        }
        fitted_names = [name for name, attrs in error_attrs.items() if attrs and "max_error" not in attrs]
        self._write(
            replace(dataset, variables=variables),
            lambda: (losses, [get_fit_digest(run[name].reconstructor) for name in fitted_names]),
        )
        return error_attrs


def reconstruct_file(
    input_path: Path,
    output_path: Path,
    request: ReconstructionRequest,
    force: bool,
    progress: Progress,
    communicator: Communicator,
) -> ReconstructionResult:
    """Reconstruct `request` from the run or coarse series `input_path` to `output_path`, and report to `progress`.

    It is collective over `communicator`. `force` replaces an existing output. After an interruption, the same call
    resumes.
    """
    options = WriteOptions(communicator, None, f"Reconstructing {input_path.name}", progress, CACHE.clear)
    reconstruction = _Reconstruction(input_path, output_path, request, force, options)
    if not is_run(input_path):
        return reconstruction.upscale_series()
    with Run(input_path, request.model, progress, request.session, request.device) as run:
        return reconstruction.restore_run(run)
