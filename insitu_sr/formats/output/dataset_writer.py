"""Writes a dataset in bounded boxes, which the ranks compute. An interrupted output can be resumed."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from insitu_sr.core.geometry import Box
from insitu_sr.core.progress import Progress, ignore_progress
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.formats.output.output_schedule import Piece, Round, decompose_steps, plan_rounds
from insitu_sr.formats.output.partial_output import Checkpoint, PartialOutput, get_staging_directory
from insitu_sr.formats.output.piece_writer import PieceWriter, exchange_overlap
from insitu_sr.formats.output.staging import StagingArea
from insitu_sr.formats.output_access import DatasetOutput, OutputAccess
from insitu_sr.formats.registry import get_output_access, open_output
from insitu_sr.parallel.communicator import SERIAL, Communicator
from insitu_sr.parallel.decomposition import Decomposition

BOX_BYTES = 16 << 20  # The limit on a box that is taken through a keyframe interval.
RESIDENT_BYTES = 64 << 20  # The limit on all boxes that a rank keeps through all steps.
CHECKPOINT_SECONDS = 0.1  # The shortest time between two checkpoints, unless a step-ordered output ends a step.
_STAGING_COST = 1.3  # The work of computing steps by keyframe intervals and copying them, relative to computing them.
_STAGING_ACCESS = OutputAccess(is_parallel=True)


@dataclass(frozen=True)
class WriteOptions:
    """How `write_dataset` divides its work, and what it reports."""

    communicator: Communicator = SERIAL
    max_bytes: int | None = None  # lowers BOX_BYTES and RESIDENT_BYTES
    task: str = ""
    progress: Progress = ignore_progress
    release_memory: Callable[[], None] = lambda: None  # called when a rank leaves a box for good
    save_checkpoint: Callable[[Checkpoint], None] = lambda _: None  # called on rank 0

    @property
    def box_bytes(self) -> int:
        return min(BOX_BYTES, self.max_bytes or BOX_BYTES)

    @property
    def resident_bytes(self) -> int:
        return min(RESIDENT_BYTES, self.max_bytes or RESIDENT_BYTES)


def write_dataset(
    path: Path,
    dataset: Dataset,
    options: WriteOptions = WriteOptions(),
    checkpoint: Checkpoint = Checkpoint(),  # noqa: B008
) -> None:
    """Write `dataset` to `path`, which already has what `checkpoint` records. It is collective as `options` says."""
    communicator = options.communicator
    access = get_output_access(path, dataset)
    if communicator.size == 1:
        access = replace(access, is_parallel=False)
    all_series = list(dataset.variables.values())
    if not access.is_step_ordered:
        with _open_writer(path, dataset, access, communicator, int(checkpoint.has_pieces)) as writer:
            _write_intervals(writer, all_series, access, options, checkpoint)
        return
    if not checkpoint.has_pieces and (fixed_boxes := _find_fixed_boxes(dataset, access, options)):
        with _open_writer(path, dataset, access, communicator, checkpoint.step_count) as writer:
            _write_steps(writer, dataset, fixed_boxes, access, options, checkpoint, exchanges_overlaps=True)
        return
    if checkpoint.has_pieces or communicator.size > 1 or any(series.restart_indices for series in all_series):
        staging = StagingArea(get_staging_directory(path), dataset)
        with ThreadPoolExecutor(1) as executor:
            writer = PieceWriter(staging, dataset, _STAGING_ACCESS, communicator, executor)
            checkpoint = _write_intervals(writer, staging.series, _STAGING_ACCESS, options, checkpoint)
        dataset = staging.read_dataset()
        save_checkpoint = partial(_save_and_unstage, options.save_checkpoint, staging)
        options = replace(options, task=f"Writing {path.name}", save_checkpoint=save_checkpoint)
    if access.is_parallel:
        _copy_steps(path, dataset, access, options, checkpoint)
    else:
        communicator.run_on_root(
            lambda: _copy_steps(path, dataset, access, replace(options, communicator=SERIAL), checkpoint)
        )


def _save_and_unstage(save: Callable[[Checkpoint], None], staging: StagingArea, checkpoint: Checkpoint) -> None:
    save(checkpoint)
    staging.remove_step(checkpoint.step_count - 1)


def _find_fixed_boxes(dataset: Dataset, access: OutputAccess, options: WriteOptions) -> dict[str, Decomposition] | None:
    """Return each variable's box for each rank, or None if they need too much memory or leave the ranks idle."""
    rank_count = options.communicator.size
    all_series = dataset.variables.values()
    boxes = decompose_steps(all_series, access, rank_count, None)
    box_bytes = [math.prod(boxes[series.name].max_shape) * series.dtype.itemsize for series in all_series]
    if sum(box_bytes) > options.resident_bytes + max(box_bytes) // 8:  # Small variables do not force staging.
        return None
    fixed_cost = sum(len(series) * boxes[series.name].box_cost for series in all_series)
    rounds = plan_rounds(all_series, _STAGING_ACCESS, rank_count, options.box_bytes)
    return boxes if fixed_cost <= _STAGING_COST * sum(item.cost for item in rounds) else None


@contextmanager
def _open_writer(
    path: Path, dataset: Dataset, access: OutputAccess, communicator: Communicator, kept_step_count: int
) -> Iterator[PieceWriter]:
    """Open `path` on the ranks that `access` lets write. It is complete on all ranks when the block ends."""
    output = None
    try:
        if access.is_collective:
            output = open_output(path, dataset, kept_step_count, communicator)
        else:
            with communicator.share_errors():
                output = None if communicator.rank else open_output(path, dataset, kept_step_count)
            with communicator.share_errors():
                output = open_output(path, dataset, 1) if communicator.rank and access.is_parallel else output
        with ThreadPoolExecutor(1) as executor:
            yield PieceWriter(output, dataset, access, communicator, executor)
    except BaseException:
        if output and not access.is_collective:  # Other ranks may never join a collective close.
            with suppress(OSError):
                output.close()
        raise
    with communicator.share_errors():
        if output:
            output.close()


def _write_intervals(
    writer: PieceWriter, all_series: Sequence[Series], access: OutputAccess, options: WriteOptions, start: Checkpoint
) -> Checkpoint:
    """Take each box of `all_series` through its keyframe intervals, from `start` on, and return the last checkpoint."""
    communicator = options.communicator
    rounds = plan_rounds(all_series, access, communicator.size, options.box_bytes, start.interval_count)
    total_bytes = sum(series.full_bytes for series in all_series)
    done_bytes = total_bytes - sum(map(_count_bytes, rounds))
    next_save_time = 0.0
    last_piece: Piece | None = None
    checkpoint = start

    def save_checkpoint(checkpoint: Checkpoint, output: DatasetOutput) -> None:
        output.flush()
        options.save_checkpoint(checkpoint)

    for current_round in rounds:
        is_resumed = (current_round.first_index, communicator.size) == (start.interval_count, start.rank_count)
        pieces = enumerate(current_round.iter_pieces(communicator.rank))
        for piece_index, piece in itertools.islice(pieces, start.piece_count if is_resumed else 0, None):
            if piece and piece.series.steps[piece.step_index] < start.step_count and not piece.series.is_static:
                piece = None  # An attempt without staging has written it.
            if piece and last_piece and (piece.series is not last_piece.series or piece.box != last_piece.box):
                options.release_memory()
            last_piece = piece or last_piece
            values = writer.compute(piece)
            if communicator.rank == 0 and time.monotonic() >= next_save_time:
                next_save_time = time.monotonic() + CHECKPOINT_SECONDS
                checkpoint = Checkpoint(start.step_count, current_round.first_index, piece_index, communicator.size)
                writer.submit(partial(save_checkpoint, checkpoint))
                round_bytes = _count_bytes(current_round) * piece_index / current_round.piece_count
                options.progress(options.task, (done_bytes + round_bytes) / total_bytes)
            writer.write(piece, values)
        done_bytes += _count_bytes(current_round)
        checkpoint = Checkpoint(start.step_count, current_round.first_index + len(current_round.intervals))
    writer.finish()
    if communicator.rank == 0:
        writer.submit(partial(save_checkpoint, checkpoint))
    writer.finish()
    options.release_memory()
    options.progress(options.task, 1.0)
    return checkpoint


def _count_bytes(current_round: Round) -> int:
    return sum(len(interval.step_indices) * interval.series.step_bytes for interval in current_round.intervals)


def _copy_steps(path: Path, dataset: Dataset, access: OutputAccess, options: WriteOptions, start: Checkpoint) -> None:
    """Write `dataset`, whose boxes can be read in any order, to the step-ordered output `path`."""
    communicator = options.communicator
    boxes = decompose_steps(dataset.variables.values(), access, communicator.size, options.resident_bytes)
    with _open_writer(path, dataset, access, communicator, start.step_count) as writer:
        _write_steps(writer, dataset, boxes, access, options, start, exchanges_overlaps=False)


def _write_steps(
    writer: PieceWriter,
    dataset: Dataset,
    boxes_by_name: dict[str, Decomposition],
    access: OutputAccess,
    options: WriteOptions,
    start: Checkpoint,
    exchanges_overlaps: bool,
) -> None:
    """Write the steps from `start` on in order, with the boxes of each variable dealt round-robin to the ranks.

    With `exchanges_overlaps`, each rank has at most one box, and gets its overlap from its neighbours.
    """
    communicator = options.communicator

    def end_step(step: int, output: DatasetOutput) -> None:
        output.end_step(step)
        if communicator.rank == 0:
            options.save_checkpoint(start._replace(step_count=step + 1))

    for step, entries in enumerate(dataset.group_by_step()[start.step_count :], start.step_count):
        options.progress(options.task, step / len(dataset.times))
        for series, step_index in entries:
            boxes = boxes_by_name[series.name]
            has_overlap = series.name in access.overlap_names
            for first_index in range(0, len(boxes), communicator.size):
                piece = output_piece = None
                if (index := first_index + communicator.rank) < len(boxes):
                    piece = output_piece = Piece(series, step_index, boxes.get_box(index))
                    if has_overlap:
                        extended_start = tuple(max(first - 1, 0) for first in piece.box.start)
                        output_piece = piece._replace(box=Box(extended_start, piece.box.stop))
                values = writer.compute(piece if exchanges_overlaps else output_piece)
                if has_overlap and exchanges_overlaps and values is not None:
                    values = exchange_overlap(values, boxes, communicator)
                writer.write(output_piece, values)
                if access.is_collective:
                    writer.submit(lambda output: output.flush())
        writer.submit(partial(end_step, step))
    writer.finish()
    options.progress(options.task, 1.0)


def write_resumably(output_path: Path, dataset: Dataset, identity: str, force: bool, options: WriteOptions) -> None:
    """Write `dataset` to `output_path` as `options` says, resuming an attempt with the same `identity`.

    `force` replaces an existing file.
    """
    partial_output = PartialOutput(output_path, repr((identity, options.box_bytes)))
    with ExitStack() as stack:
        checkpoint = options.communicator.run_on_root(
            lambda: stack.enter_context(partial_output.commit_on_success(force))
        )
        options = replace(options, save_checkpoint=partial_output.save_checkpoint)
        write_dataset(partial_output.path, dataset, options, checkpoint)
