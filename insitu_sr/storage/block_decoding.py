"""Decodes any box of a variable at any step, from only the tile groups around it and back to their keyframe."""

import math
import threading
import weakref
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from insitu_sr import _core
from insitu_sr.core.geometry import Array, Box
from insitu_sr.parallel.thread_pool import get_core_count
from insitu_sr.storage.cache import CACHE
from insitu_sr.storage.part_decoding import Part, PartDecoder
from insitu_sr.storage.stored_run import Records, StoredVariable, iter_field_views

WINDOW_LENGTH = 3  # The number of consecutive steps that a generator takes.
BATCH_POINTS = 1 << 22  # For each thread. A larger request is decoded in batches, so that the cache can evict them.

type FieldParts = list[tuple[Box, _core.FieldPart]]  # Each with the box of its block.


class DecodedSeries:
    """The decoded values of `variable`. All methods are thread-safe, and decode on several threads.

    A `box` has all axes of the variable, and `points` only the spatial axes of a field. Reading steps in order
    continues the decoders. A read raises LostStepError only if it needs corrupt or missing bytes.
    """

    def __init__(self, variable: StoredVariable) -> None:
        self.variable = variable
        self.cache = CACHE
        self.token = object()  # Keys of `cache` that start with it are removed with this series.
        self._decoder = PartDecoder(variable, self.cache, self.token)
        self._lock = threading.Lock()
        weakref.finalize(self, self.cache.release_token, self.token).atexit = False

    @property
    def decoded_part_count(self) -> int:
        """How many tile groups, and blocks without tile groups, have been decoded. Each step counts."""
        return self._decoder.decoded_part_count

    @property
    def window_length(self) -> int:
        """How many consecutive steps can be read again without decoding."""
        return self._decoder.window_length

    @property
    def keeps_innovations(self) -> bool:
        """Whether `TileGroup.innovation` is available. Changing it restarts decoding at a keyframe."""
        return self._decoder.keeps_innovations

    @keeps_innovations.setter
    def keeps_innovations(self, value: bool) -> None:
        with self._lock:
            self._decoder.keeps_innovations = value

    def reserve_window(self, step_count: int) -> None:
        """Raise `window_length` to at least `step_count`."""
        with self._lock:
            self._decoder.window_length = max(self._decoder.window_length, step_count)

    def read_records(self, step: int, box: Box | None = None) -> Records:
        """Return the records of the blocks that overlap `box` at `step`, by default of all."""
        with self._lock:
            return self._decoder.read_records(step, box or Box.from_shape(self.variable.layout.shape))

    def read_field_records(self, step: int, field: int, points: Box) -> Records:
        """Return the records of the blocks that hold any of `points` of `field` at `step`."""
        return self.read_records(step, self.get_field_box(field, points))

    def get_field_box(self, field: int, points: Box) -> Box:
        """Return the box of the variable that holds `points` of `field`."""
        start = list(points.start)
        stop = list(points.stop)
        for axis, length, stride in self._component_axes:
            start.insert(axis, field // stride % length)
            stop.insert(axis, start[axis] + 1)
        return Box(tuple(start), tuple(stop))

    @cached_property
    def _component_axes(self) -> list[tuple[int, int, int]]:
        """The index and the length of each, and its stride among the fields."""
        layout = self.variable.layout
        lengths = {axis: length for axis, length in enumerate(layout.shape) if axis not in layout.spatial_axes}
        return [
            (axis, length, math.prod(lengths[later] for later in lengths if later > axis))
            for axis, length in lengths.items()
        ]

    def read_box(self, step: int, box: Box, out: Array | None = None) -> Array:
        """Return `box` at `step`, in `out` if that is given. See `read_field` for blocks with only a coarse grid."""
        layout = self.variable.layout
        if out is None:
            out = np.empty(box.shape, layout.dtype)
        if layout.is_downsampled:
            points = box.select_axes(layout.spatial_axes)
            for field, values in iter_field_views(layout, out, box):
                self.read_field(step, field, points, values)
            return out
        for block_box, block in self.iter_blocks(step, self.read_records(step, box)):
            overlap = block_box & box
            out[overlap.get_slices_in(box)] = block.get_values()[overlap.get_slices_in(block_box)]
        return out

    def read_field(self, step: int, field: int, points: Box, out: Array | None = None) -> Array:
        """Return `points` of `field` at `step`, in `out` if that is given.

        Where a block stores only a coarse grid, `out` must hold an upscaler's values, which are constrained to the
        block's range, cell means and masks. `points` must consist of whole cells there.
        """
        if out is None:
            out = np.empty(points.shape, self.variable.layout.dtype)
        thread_count = get_core_count()
        coarse_parts = []  # They are constrained together, since they may share cells.
        for parts in self.iter_field_parts(step, field, points):
            coarse_parts += [part for _, part in parts if part.has_cell_means]
            _core.write_parts([part for _, part in parts if not part.has_cell_means], points.start, out, thread_count)
        if coarse_parts:
            _core.write_parts(coarse_parts, points.start, out, thread_count)
        return out

    def read_tile_groups(self, step: int, field: int, points: Box) -> list[_core.TileGroup] | None:
        """Return the tile groups and constant blocks that overlap `points` of `field` at `step`, not upsampled.

        The result is None if any block there has another mode than the quality mode.
        """
        groups = []
        for parts in self.iter_field_parts(step, field, points):
            for _, part in parts:
                if not (group := _core.TileGroup.from_part(part)):
                    return None
                groups.append(group)
        return groups

    def find_tile_groups(self, step: int, field: int, points: Box) -> list[tuple[Box, _core.TileGroup]]:
        """Return the coded tile groups of the quality mode at `points` of `field` at `step`, with their blocks."""
        return [
            (block_box, group)
            for parts in self.iter_field_parts(step, field, points)
            for block_box, part in parts
            if (group := _core.TileGroup.from_part(part)) and group.value_range[0] < group.value_range[1]
        ]

    def iter_blocks(self, step: int, records: Records) -> Iterator[tuple[Box, _core.DecodedBlock]]:
        """Yield the box of each of `records` of `step`, with what it holds outside tile groups."""
        for batch in _split_into_batches([(Part(block_box), block_box.size) for block_box in records]):
            with self._lock:
                results = self._decoder.decode_parts(step, records, batch)
            yield from ((part.block_box, block) for part, block in results.items())

    def iter_field_parts(self, step: int, field: int, points: Box) -> Iterator[FieldParts]:
        """Yield batches of the decoded tile groups and untiled blocks that overlap `points` of `field` at `step`."""
        if not points.size:
            return
        records = self.read_field_records(step, field, points)
        sized_parts = []
        with self._decoder.report_lost_step(step):
            for block_box, record in records.items():
                groups = _core.find_tile_groups(record, field, points.start, points.shape)
                if groups is None:
                    sized_parts.append((Part(block_box), block_box.size))
                else:
                    size = min(block_box.size, _core.MAX_TILE_GROUP_POINTS)
                    sized_parts += [(Part(block_box, field, group), size) for group in groups]
        for batch in _split_into_batches(sized_parts):
            block_parts = [Part(part.block_box) for part in batch]
            with self._lock:
                results = self._decoder.decode_parts(step, records, list(dict.fromkeys(block_parts + batch)))
            yield [
                (part.block_box, _core.FieldPart(results[block], field, None if part == block else results[part]))
                for block, part in zip(block_parts, batch, strict=True)
            ]


def _split_into_batches(sized_parts: list[tuple[Part, int]]) -> Iterator[list[Part]]:
    """Yield consecutive parts until their numbers of points reach BATCH_POINTS, and there is one, for each thread."""
    thread_count = get_core_count()
    batch = []
    point_count = 0
    for part, size in sized_parts:
        batch.append(part)
        point_count += min(size, BATCH_POINTS)
        if point_count >= BATCH_POINTS * thread_count:
            yield batch
            batch = []
            point_count = 0
    if batch:
        yield batch
