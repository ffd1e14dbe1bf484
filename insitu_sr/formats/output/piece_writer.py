"""Moves computed pieces from the ranks to an output, while the next ones are computed."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

import numpy as np

from insitu_sr.core.geometry import Array, Box
from insitu_sr.formats.dataset import Dataset
from insitu_sr.formats.output.output_schedule import Piece
from insitu_sr.formats.output_access import DatasetOutput, OutputAccess
from insitu_sr.parallel.communicator import Communicator
from insitu_sr.parallel.decomposition import Decomposition


class PieceWriter:
    """Writes `dataset` to `output`, which is None on the ranks of `communicator` that `access` does not let write.

    All ranks make the same calls. A write runs on `executor`, and its error is raised by the next `compute`.
    """

    def __init__(
        self,
        output: DatasetOutput | None,
        dataset: Dataset,
        access: OutputAccess,
        communicator: Communicator,
        executor: ThreadPoolExecutor,
    ) -> None:
        self._output = output
        self._dataset = dataset
        self._access = access
        self._communicator = communicator
        self._executor = executor
        self._last_job: Future[None] = executor.submit(lambda: None)

    def compute(self, piece: Piece | None) -> Array | None:
        """Return the values of `piece`, once all earlier writes of all ranks have finished.

        An error on one rank is raised on all of them.
        """
        with self._communicator.share_errors():
            try:
                values = piece.series.read_part(piece.step_index, piece.box) if piece else None
            finally:
                wait([self._last_job])  # After an error, rank 0 deletes the output.
            self._last_job.result()
        return values

    def submit(self, job: Callable[[DatasetOutput], None]) -> None:
        """Call `job` with the output, if this rank has it, after the earlier jobs and only if they succeed."""
        if (output := self._output) is None:
            return
        if self._access.is_collective:  # MPI is called only from the main thread.
            job(output)
            return
        previous_job = self._last_job

        def run_job() -> None:
            previous_job.result()
            job(output)

        self._last_job = self._executor.submit(run_job)

    def write(self, piece: Piece | None, values: Array | None) -> None:
        """Write `values` to `piece`, directly or through rank 0. An idle rank passes None."""
        item = None if piece is None or values is None else (piece.series.name, piece.step_index, piece.box, values)
        for item_to_write in [item] if self._access.is_parallel else self._communicator.iter_on_root(item):
            if item_to_write:
                previous_job = self._last_job
                self.submit(partial(self._put, *item_to_write))
                wait([previous_job])  # This bounds the pieces that rank 0 holds.

    def _put(self, name: str, step_index: int, box: Box, values: Array, output: DatasetOutput) -> None:
        output.put(self._dataset.variables[name], step_index, box, values)

    def finish(self) -> None:
        """Wait until all writes of all ranks have finished."""
        self.compute(None)


def exchange_overlap(values: Array, boxes: Decomposition, communicator: Communicator) -> Array:
    """Return `values`, this rank's box of `boxes`, with the last layer of each preceding box in front.

    It is collective over the ranks of `communicator` that have a box.
    """
    for axis in range(values.ndim):
        source_rank, target_rank = boxes.find_neighbours(communicator.rank, axis)
        if (layer := communicator.shift(partial(values.take, [-1], axis), source_rank, target_rank)) is not None:
            values = np.concatenate([layer, values], axis)
    return values
