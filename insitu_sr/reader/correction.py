"""Reads a tile group with its neighbours in time, and predicts its coding error with the denoising generator."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from insitu_sr import _core
from insitu_sr.core.geometry import Array, Box, Grid
from insitu_sr.models.protocols import DecodedTile, DenoiserSource
from insitu_sr.storage.block_decoding import DecodedSeries
from insitu_sr.storage.stored_run import LostStepError

if TYPE_CHECKING:
    import torch

    from insitu_sr.models.denoising.denoiser_inference import Corrections

MIN_ERROR_ULPS = 4  # An RMS error of fewer units in the last place is mostly rounding, which no correction removes.
LARGE_GRID_POINTS = 1 << 23  # From this size on, a step's denoising takes seconds, so speed counts for more.
MIN_GROUP_POINTS = 512  # A smaller tile group is nearly all boundary, and costs far more for each point.


class LossyGroup(NamedTuple):
    """A tile `group` at `box` that the generator may change, and the `rms_error` of its block."""

    box: Box
    group: _core.TileGroup
    rms_error: float


def is_large_grid(grid: Grid) -> bool:
    """Return whether `grid` has at least LARGE_GRID_POINTS points."""
    return math.prod(grid.shape) >= LARGE_GRID_POINTS


def find_denoisable_errors(record: _core.Record) -> dict[int, _core.BlockError]:
    """Return the measured error of each field of `record` that a generator may change and could improve."""
    if not (fields := set(record.denoisable_fields)):
        return {}
    ranges = record.read_inlier_ranges()
    min_relative_error = MIN_ERROR_ULPS * float(np.finfo(record.layout.dtype).eps)
    return {
        field: error
        for field, error in record.read_measured_errors().items()
        if field in fields and error.error_rms > min_relative_error * max(map(abs, ranges[field]))
    }


def read_inliers(group: _core.TileGroup) -> Array:
    """Return the values of `group`, with NaN where a mask or a constant region restores them exactly."""
    values = group.read_values()
    if exact := group.read_exact_values():
        values[exact[0]] = np.nan
    return values


class TileReader:
    """Reads the denoiser's inputs from `series`. They depend on no other tile group, so no request changes them."""

    def __init__(self, series: DecodedSeries) -> None:
        self._series = series
        # Cells of several points decode about 50 times faster than the network runs.
        self._max_reduction = 0 if is_large_grid(series.variable.grid) else 1

    def decode_previous_step(self, step: int, field: int, points: Box) -> None:
        """Decode `points` of `field` before `step`, while the decoders have not passed it, and keep it cached."""
        self._series.keeps_innovations = True
        self._series.reserve_window(3)
        self.decode_groups(step - 1, field, points)

    def decode_groups(self, step: int, field: int, points: Box) -> list[_core.TileGroup]:
        """Return the tile groups at `points` of `field` and `step`, or none if that is lost or outside the series."""
        if 0 <= step < len(self._series.variable):
            with suppress(LostStepError):
                return [group for _, group in self._series.find_tile_groups(step, field, points)]
        return []

    def find_lossy_groups(self, step: int, field: int, points: Box) -> list[LossyGroup]:
        """Return the tile groups that overlap `points` of `field` at `step`, and that the generator may change."""
        records = self._series.read_field_records(step, field, points)
        errors = {box: find_denoisable_errors(record).get(field) for box, record in records.items()}
        if not any(errors.values()):
            return []
        return [
            LossyGroup(box, group, error.error_rms)
            for block_box, group in self._series.find_tile_groups(step, field, points)
            if (error := errors[block_box])
            and group.quantiser_step
            and group.reduction <= self._max_reduction
            and (box := Box.from_extent(group.start, group.shape)).size >= MIN_GROUP_POINTS
        ]

    def read_tile(self, step: int, field: int, lossy: LossyGroup) -> DecodedTile:
        """Return `lossy` with its neighbours of `field` around `step`, without its axes of length 1.

        It stands in for a neighbour that does not exist, is lost, or has other tile groups.
        """
        group = lossy.group
        previous, following = (self._find_same_group(other, field, lossy.box) for other in (step - 1, step + 1))
        current = read_inliers(group).squeeze()
        before, after = (read_inliers(other).squeeze() if other else current for other in (previous, following))
        innovation = following.innovation if following else None
        return DecodedTile(
            (before, current, after),
            np.zeros(current.shape, np.float32) if innovation is None else innovation.squeeze(),
            (following or group).unit,
            (group.quantiser_step, lossy.rms_error, group.reduction, group.uses_dct),
            group.value_range,
            group.fill_value,
        )

    def _find_same_group(self, step: int, field: int, box: Box) -> _core.TileGroup | None:
        groups = self.decode_groups(step, field, Box.from_extent(box.start, [1] * len(box.start)))
        return next((group for group in groups if Box.from_extent(group.start, group.shape) == box), None)


class Corrector:
    """Runs the denoising generator `source` for `grid` on the device `device_name`. It imports torch on first use."""

    def __init__(self, source: DenoiserSource, grid: Grid, device_name: str) -> None:
        self.source = source
        self._uses_two_views = not is_large_grid(grid)
        self._device_name = device_name
        self._device: torch.device | None = None

    def resolve_device(self) -> torch.device:
        """Import torch, and return the device."""
        if self._device is None:
            from insitu_sr.parallel.devices import resolve_device

            self._device = resolve_device(self._device_name)
        return self._device

    def predict_corrections(self, tiles: Sequence[DecodedTile]) -> Corrections | None:
        """Return the corrections of `tiles`, which have one shape, or None if no network has their number of axes."""
        from insitu_sr.models.denoiser_loading import load_network
        from insitu_sr.models.denoising.denoiser_inference import predict_corrections, predict_with_two_views

        device = self.resolve_device()
        network = load_network(self.source, tiles[0].innovation.ndim, device)
        if network is None:
            return None
        if self._uses_two_views:
            network = functools.partial(predict_with_two_views, network)
        return predict_corrections(network, tiles, device)
