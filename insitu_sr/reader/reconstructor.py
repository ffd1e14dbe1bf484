"""Reconstructs any box of the written grid, from the stored data around it.

Stored detail is decoded and denoised. A coarse grid is upscaled, and then constrained by what its records store.
"""

import copy
import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from insitu_sr.core.geometry import Array, Box
from insitu_sr.models.coarse_windows import crop_grid, read_window
from insitu_sr.models.protocols import ModelFamily, StepWindow, Upscaler
from insitu_sr.models.registry import DENOISER_NAME
from insitu_sr.parallel.communicator import Communicator
from insitu_sr.reader.calibration import Calibration
from insitu_sr.reader.denoising import DenoisedSeries
from insitu_sr.reader.prefetching import Prefetcher
from insitu_sr.reader.step_batching import StepBatcher
from insitu_sr.reader.tiling import Store, find_regions, store_in_array, upscale_field
from insitu_sr.storage.block_decoding import DecodedSeries
from insitu_sr.storage.stored_run import LostStepError, Records, StoredVariable, iter_field_views

# Returns an upscaler for each field, and the digest of the fit's file if they come from one.
type UpscalerLoader = Callable[[], tuple[Sequence[Upscaler], str | None]]


class Fit(NamedTuple):
    """All that a reader learns from a variable's samples, in a form that can be pickled for another process."""

    calibrations: Sequence[Calibration] = ()
    upscalers: Sequence[Upscaler] = ()  # On the CPU.
    digest: str | None = None
    needs_upscalers: bool = False


def _has_coarse_fields(records: Records) -> bool:
    return any(record.has_coarse_fields for record in records.values())


def _move_to_device(upscalers: Sequence[Upscaler], device: str) -> Sequence[Upscaler]:
    if not any(hasattr(upscaler, "to") for upscaler in upscalers):
        return upscalers
    from insitu_sr.parallel.devices import resolve_device

    return [upscaler.to(resolve_device(device)) if hasattr(upscaler, "to") else upscaler for upscaler in upscalers]


class Reconstructor:
    """Reconstructs the steps of one variable. `upscaler_loading.create_reconstructor` creates it.

    Args:
        variable: The stored variable.
        model: The model that the user selected, or None for a fit.
        load_upscalers: Called at the first step that needs an upscaler.
        device: The device to which `set_fit` moves the fit.
    """

    def __init__(
        self,
        variable: StoredVariable,
        model: Upscaler | None,
        load_upscalers: UpscalerLoader,
        device: str | None = None,
    ) -> None:
        if model and variable.layout.is_downsampled and (reason := model.get_incompatibility(variable.grid)):
            raise ValueError(f"the model does not fit {variable.name!r}: {reason}")
        self.variable = variable
        self.model = model
        self.series = DecodedSeries(variable)
        self.upscalers: Sequence[Upscaler] = ()  # One for each field, once they are loaded.
        self.fit_digest: str | None = None  # The digest of the file from which `upscalers` come.
        self.denoised: DenoisedSeries | None = None
        self.lock = threading.RLock()  # Callers hold it, so that reads at different steps do not rewind the decoders.
        self._load_upscalers = load_upscalers
        self._device = device
        self._batcher = StepBatcher(self.series)
        self._prefetcher = Prefetcher[StepWindow]()

    @property
    def method(self) -> str:
        """The names of the upscalers and the denoiser in use."""
        names = {upscaler.name for upscaler in self.upscalers}
        if self.denoised and any(calibration.factor for calibration in self.denoised.calibrations):
            names.add(DENOISER_NAME)
        return ", ".join(sorted(names))

    def get_upscalers(self) -> Sequence[Upscaler]:
        """Return the upscaler of each field, loading or fitting them on the first call."""
        if not self.upscalers:
            self.upscalers, self.fit_digest = self._load_upscalers()
        return self.upscalers

    def get_fit(self, steps: Iterable[int] | None = None) -> Fit:
        """Return the fit and the calibration that reading `steps`, by default all, needs. They are computed once."""
        variable = self.variable
        if not variable.layout.is_downsampled:
            return Fit()
        needs_upscalers = is_denoisable = False
        for step in range(len(variable)) if steps is None else steps:
            with suppress(LostStepError):
                summary = variable.get_summary(step)
                needs_upscalers |= summary.has_coarse_fields
                is_denoisable |= summary.is_denoisable
        calibrations = self.denoised.get_calibrations() if self.denoised and is_denoisable else ()
        if not needs_upscalers or not (self.model is None or isinstance(self.model, ModelFamily)):
            return Fit(calibrations, needs_upscalers=needs_upscalers)  # Each process loads a named model itself.
        upscalers = _move_to_device(copy.deepcopy(self.get_upscalers()), "cpu")
        return Fit(calibrations, upscalers, self.fit_digest, needs_upscalers)

    def set_fit(self, fit: Fit) -> None:
        """Use `fit`, which `get_fit` returned in any process, rather than compute or load one."""
        if self.denoised and fit.calibrations:
            self.denoised.calibrations = fit.calibrations
        if fit.upscalers:
            self.upscalers = _move_to_device(fit.upscalers, self._device or "cpu")
            self.fit_digest = fit.digest
        elif fit.needs_upscalers:
            self.get_upscalers()

    def broadcast_fit(self, communicator: Communicator, steps: Iterable[int] | None = None) -> None:
        """Send rank 0's fit for `steps` to the other ranks of `communicator`, which may have other caches."""
        self.set_fit(communicator.run_on_root(lambda: self.get_fit(steps)))

    def reconstruct_box(self, step: int, box: Box, out: Array | None = None) -> Array:
        """Return `box` of the variable, including its component axes, at `step`, in `out` if that is given."""
        layout = self.variable.layout
        if out is None:
            out = np.empty(box.shape, layout.dtype)
        if not layout.is_downsampled or not (self.denoised or _has_coarse_fields(self.series.read_records(step, box))):
            return self.series.read_box(step, box, out)
        points = box.select_axes(layout.spatial_axes)
        for field, values in iter_field_views(layout, out, box):
            self.reconstruct_field(step, field, points, values)
        return out

    def reconstruct_field(self, step: int, field: int, points: Box, out: Array) -> None:
        """Write `points` of `field` at `step` to `out`."""
        if self.denoised:
            self.denoised.prepare_step(step, field, points)
        self.restore_field(step, field, points, out)
        if self.denoised:
            self.denoised.denoise_field(step, field, points, out)

    def needs_upscaler(self, step: int, field: int, points: Box) -> bool:
        """Return whether a block that holds `points` of `field` at `step` stores only a coarse grid."""
        return _has_coarse_fields(self.series.read_field_records(step, field, points))

    def restore_field(self, step: int, field: int, points: Box, out: Array) -> None:
        """Write `points` of `field` at `step` to `out`, without the denoiser."""
        if not self.needs_upscaler(step, field, points):
            self.series.read_field(step, field, points, out)
            return
        aligned_points = self.variable.grid.align_to_cells(points)  # Only a complete cell's mean can be conserved.
        values = out if aligned_points == points else np.empty(aligned_points.shape, out.dtype)
        self.upscale_points(self.get_upscalers()[field], step, field, aligned_points, values)
        self.series.read_field(step, field, aligned_points, values)
        if values is not out:
            out[...] = values[points.get_slices_in(aligned_points)]

    def upscale_points(
        self, upscaler: Upscaler, step: int, field: int, points: Box, out: Any, store: Store = store_in_array
    ) -> None:
        """Write the unconstrained values of `upscaler` at `points` of `field` and `step` to `out`, with `store`."""
        grid = self.variable.grid
        if points.shape == grid.shape and (restored := self._batcher.take_field(upscaler, step, field)):
            store(restored, out)
            return
        for region in find_regions(upscaler, grid, grid.get_cell_box(points)):
            crop = crop_grid(grid, region, upscaler)
            region_points = grid.get_point_box(region) & Box.from_shape(grid.shape)
            overlap = region_points & points
            read = functools.partial(read_window, self.series, field=field, crop=crop, upscaler=upscaler)
            window = self._prefetcher.read_step(read, step, field, region_points, len(self.variable))
            region_out = out[overlap.get_slices_in(points)]
            tiled_points = crop.to_local(region_points)
            upscale_field(upscaler, window, crop.grid, crop.to_local(overlap), region_out, tiled_points, store)
