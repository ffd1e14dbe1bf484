"""Adds the denoising generator's correction, scaled by each field's calibration, to decoded values."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from insitu_sr.core.geometry import Array, Box, Shape
from insitu_sr.core.progress import Progress
from insitu_sr.parallel.thread_pool import parallel_map
from insitu_sr.reader.calibration import Calibration, calibrate_fields
from insitu_sr.reader.correction import Corrector, LossyGroup, TileReader
from insitu_sr.storage.block_decoding import DecodedSeries

if TYPE_CHECKING:
    from torch import Tensor

GPU_BATCH_POINTS = 1 << 24  # A batch takes about 200 bytes of GPU memory for each point.


class DenoisedSeries:
    """Denoises with `corrector` the steps that `series` decodes, and reports the calibration to `progress`."""

    def __init__(self, series: DecodedSeries, corrector: Corrector, progress: Progress) -> None:
        self.calibrations: Sequence[Calibration] = ()  # One for each field, once they are known.
        self._series = series
        self._reader = TileReader(series)
        self._corrector = corrector
        self._progress = progress

    def get_calibrations(self) -> Sequence[Calibration]:
        """Return the calibration of each field, computing or loading them on the first call."""
        if not self.calibrations:
            self.calibrations = calibrate_fields(self._series.variable, self._corrector, self._progress)
        return self.calibrations

    def _is_denoised(self, step: int, field: int) -> bool:
        return self._series.variable.get_summary(step).is_denoisable and self.get_calibrations()[field].factor > 0

    def prepare_step(self, step: int, field: int, points: Box) -> None:
        """Decode what `denoise_field` needs from before `step`. Call it before decoding `points` of `field` there."""
        if self._is_denoised(step, field):
            self._reader.decode_previous_step(step, field, points)

    def denoise_field(self, step: int, field: int, points: Box, out: Array | Tensor) -> None:
        """Improve `out`, an array or a tensor on any device with the decoded `points` of `field` at `step`."""
        if not (self._is_denoised(step, field) and (groups := self._reader.find_lossy_groups(step, field, points))):
            return
        pending_groups = []
        for lossy in groups:
            if (denoised := self._series.cache.get(self._get_cache_key(step, field, lossy))) is None:
                pending_groups.append(lossy)
            else:
                _store_overlap(denoised, lossy.box, points, out)
        if not pending_groups:
            return
        denoise_batch = functools.partial(self._denoise_batch, step, field, points, out)
        if (
            self._corrector.resolve_device().type == "cpu"
        ):  # Without batches, a value does not even round by the request.
            parallel_map(denoise_batch, [[lossy] for lossy in pending_groups])
            return
        self._reader.decode_groups(step + 1, field, points)  # One call decodes them on all cores.
        for batch in _split_into_batches(pending_groups):
            denoise_batch(batch)

    def _get_cache_key(self, step: int, field: int, lossy: LossyGroup) -> tuple[object, ...]:
        """The series' length is part of the key, since appending gives the last step a neighbour."""
        is_last = step + 1 == len(self._series.variable)
        return self._series.token, "denoised", step, is_last, field, lossy.box

    def _denoise_batch(
        self, step: int, field: int, points: Box, out: Array | Tensor, groups: Sequence[LossyGroup]
    ) -> None:
        from insitu_sr.models.denoising.denoiser_inference import apply_corrections

        tiles = parallel_map(functools.partial(self._reader.read_tile, step, field), groups)
        if not (corrections := self._corrector.predict_corrections(tiles)):
            return
        batch = apply_corrections(corrections, self.calibrations[field].factor, tiles)
        for lossy, denoised in zip(groups, batch.reshape(len(groups), *groups[0].box.shape), strict=True):
            _store_overlap(denoised, lossy.box, points, out)
            if lossy.box & points != lossy.box:  # Another request may follow for the rest.
                self._series.cache.put(self._get_cache_key(step, field, lossy), denoised.clone(), denoised.nbytes)


def _store_overlap(denoised: Tensor, box: Box, points: Box, out: Array | Tensor) -> None:
    from insitu_sr.models.denoising.denoiser_inference import store_denoised

    overlap = box & points
    store_denoised(denoised[overlap.get_slices_in(box)], out[overlap.get_slices_in(points)])


def _split_into_batches(groups: Sequence[LossyGroup]) -> list[Sequence[LossyGroup]]:
    by_shape: dict[Shape, list[LossyGroup]] = defaultdict(list)
    for lossy in groups:
        by_shape[lossy.box.shape].append(lossy)
    return [
        batch
        for same_shape in by_shape.values()
        for batch in itertools.batched(same_shape, GPU_BATCH_POINTS // same_shape[0].box.size)
    ]
