"""`reconstruct --follow`: reconstructs a run's steps while it is written, one step behind the writer."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from insitu_sr import _core
from insitu_sr.core.attributes import Attributes
from insitu_sr.core.filesystem import atomic_output, check_output
from insitu_sr.core.geometry import Box
from insitu_sr.core.progress import ignore_progress
from insitu_sr.formats.bp import StepWriter
from insitu_sr.formats.dataset import select_variables
from insitu_sr.formats.output.dataset_writer import write_dataset
from insitu_sr.formats.registry import get_output_format, open_dataset
from insitu_sr.models.loading import load_upscaler
from insitu_sr.models.protocols import ModelFamily
from insitu_sr.reader.dataset_view import resample_variable
from insitu_sr.reader.variable import ResampledVariable, Variable
from insitu_sr.storage.frames import RUN_PACKET_NAME
from insitu_sr.storage.live_run import LiveRun, WriterLostError
from insitu_sr.storage.stored_run import StoredVariable
from insitu_sr.workflows.reconstruct import ReconstructionRequest, ReconstructionResult


class _VariableView(NamedTuple):
    stored: StoredVariable
    variable: Variable
    values: Variable | ResampledVariable  # on the output's grid
    step_count: int  # of `stored`, when the view was made


class _StreamReconstructor:
    """Reconstructs the steps of `live_run` in order. It is also the RunHandle of their stored variables."""

    def __init__(
        self, path: Path, live_run: LiveRun, request: ReconstructionRequest, report_step: Callable[[int], None]
    ) -> None:
        self.path = path
        self.closed = False
        self.next_step = 0
        self.written_step_count = 0
        self.lost_steps: list[int] = []
        self.method_attrs: dict[str, Attributes] = {}  # by variable
        self._step_index = live_run.step_index
        self._request = request
        self._report_step = report_step
        self._model = load_upscaler(request.model or "pretrained", request.device)
        self._views: dict[str, _VariableView] = {}
        self._next_indices: Counter[str] = Counter()  # into each variable's entries

    @property
    def times(self) -> list[float]:
        return self._step_index.times

    def _find_next_entries(self) -> dict[str, int]:
        """Map each selected variable of the next step to the index of its entry."""
        indices = {}
        for name, entries in self._step_index.entries.items():
            index = self._next_indices[name]
            while index < len(entries) and entries[index].step < self.next_step:
                index += 1
            self._next_indices[name] = index
            is_selected = not self._request.names or name in self._request.names
            if is_selected and index < len(entries) and entries[index].step == self.next_step:
                indices[name] = index
        return indices

    def is_ready(self) -> bool:
        """Return whether each variable of the next step has a later step, or a keyframe interval has passed."""
        lag = len(self.times) - 1 - self.next_step
        entries = self._step_index.entries
        is_waiting = any(index + 1 == len(entries[name]) for name, index in self._find_next_entries().items())
        return lag >= (_core.KEYFRAME_INTERVAL if is_waiting else 1)

    def _get_view(self, stored: StoredVariable) -> _VariableView:
        """The pretrained weights are checked against the run again whenever the number of steps has doubled."""
        view = self._views.get(stored.name)
        if view is None or (isinstance(self._model, ModelFamily) and len(stored) >= 2 * view.step_count):
            variable = Variable(stored, self._model, ignore_progress, self._request.device)
            values = resample_variable(variable, self._request.scale, self._request.shape, self._request.region)
            view = self._views[stored.name] = _VariableView(stored, variable, values, len(stored))
        return view

    def _get_stored_variable(self, name: str) -> StoredVariable:
        if name in self._views:
            return self._views[name].stored
        return StoredVariable(self, name, self._step_index.entries[name], self._step_index.attrs[name])

    def reconstruct_next_step(self, writer: StepWriter) -> None:
        """Advance by one step, and write it to `writer` if it is selected and has an intact variable."""
        method_attrs: dict[str, Attributes] = {}
        if (self._request.steps.start or 0) <= self.next_step:
            for name, index in self._find_next_entries().items():
                stored = self._get_stored_variable(name)
                if stored.is_lost(index):
                    self.lost_steps.append(self.next_step)
                    continue
                view = self._get_view(stored)
                values = view.values.read_box(index, Box.from_shape(view.values.shape[1:]))
                reconstructor = view.variable.reconstructor
                method_attrs[name] = {"restored_by": reconstructor.method} if reconstructor.method else {}
                writer.put(name, values, view.values.attrs | method_attrs[name], values.shape)
        if method_attrs:
            writer.end_step(self.times[self.next_step], self._step_index.attrs[RUN_PACKET_NAME])
            self.written_step_count += 1
            self.method_attrs |= method_attrs
            self._report_step(self.next_step)
        self.next_step += 1


@contextmanager
def _open_appendable_output(output_path: Path, force: bool) -> Iterator[Path]:
    """Yield a BP file to append to: the output itself, or a temporary one that is converted at the end."""
    if get_output_format(output_path) == "bp":
        with atomic_output(output_path, force) as temporary_path:
            temporary_path.mkdir()
        yield output_path
        return
    with atomic_output(output_path, force) as temporary_path:
        bp_path = temporary_path.with_suffix(".bp")
        yield bp_path
        with open_dataset(bp_path) as dataset:
            write_dataset(temporary_path, dataset)


def follow_run(
    run_path: Path,
    output_path: Path,
    request: ReconstructionRequest,
    interface: str,
    timeout: float,
    force: bool,
    report_step: Callable[[int], None],
) -> ReconstructionResult:
    """Reconstruct `request` from the live run `run_path` to `output_path`, which `force` lets it replace.

    It reaches the writer's stream over the network `interface`, waits up to `timeout` seconds for each step, and
    calls `report_step` after writing one. If the writer dies, it writes the steps so far and raises WriterLostError.
    """
    start = request.steps.start or 0
    stop = request.steps.stop
    if request.session is not None or start < 0 or (stop or 0) < 0:
        raise ValueError("--follow takes neither --session nor negative --steps")
    writer_error = None
    with closing(LiveRun(run_path, interface, timeout)) as live_run:
        stream = _StreamReconstructor(run_path, live_run, request, report_step)
        steps = live_run.iter_steps()
        get_output_format(output_path)  # rejects an unsupported suffix before any waiting
        check_output(output_path, force, run_path)
        if next(steps, None) is None:
            raise ValueError(f"{run_path} was closed with no step")

        def is_before_stop() -> bool:
            return stop is None or stream.next_step < stop

        with _open_appendable_output(output_path, force) as bp_path, closing(StepWriter(bp_path)) as writer:
            try:
                for _ in steps:
                    while is_before_stop() and stream.is_ready():
                        stream.reconstruct_next_step(writer)
                    if not is_before_stop():
                        break
            except WriterLostError as error:
                writer_error = error
            while is_before_stop() and stream.next_step < len(stream.times):
                stream.reconstruct_next_step(writer)
        select_variables(live_run.step_index.entries, request.names, run_path)
        incomplete_steps = [step for step in live_run.step_index.incomplete_steps if start <= step < stream.next_step]
    if writer_error:
        raise WriterLostError(f"{writer_error}. {output_path} holds the {stream.written_step_count:,} steps until then")
    return ReconstructionResult(stream.method_attrs, sorted({*stream.lost_steps, *incomplete_steps}))
