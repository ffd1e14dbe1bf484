"""A run's variables as arrays that are reconstructed when they are indexed."""

from __future__ import annotations

import operator
import pickle
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from insitu_sr.core.downsampling import validate_integers
from insitu_sr.core.geometry import Array, Box
from insitu_sr.core.progress import Progress
from insitu_sr.models.protocols import Upscaler
from insitu_sr.reader.chunking import ChunkGrid, read_chunk_grid
from insitu_sr.reader.continuous_fields import resample_box, sample_points
from insitu_sr.reader.estimation.error_estimate import Estimate, estimate_error
from insitu_sr.reader.indexing import LazySeries
from insitu_sr.reader.resampling import Factors, TargetGrid, parse_region, validate_points
from insitu_sr.reader.upscaler_loading import create_reconstructor
from insitu_sr.storage.coarse_assembly import read_valid_means
from insitu_sr.storage.measured_error import MeasuredError, read_measured_error
from insitu_sr.storage.stored_run import StoredVariable, iter_field_views

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from insitu_sr.reader.device.device_reading import DeviceReader

type Device = str | torch.device


def _validate_array(out: Array, box: Box, dtype: np.dtype[Any]) -> None:
    if (out.shape, out.dtype) != (box.shape, dtype):
        raise ValueError(f"out must be {dtype} of shape {box.shape}, not {out.dtype} of {out.shape}")
    if not (out.flags.writeable and out.flags.aligned) or isinstance(out, np.ma.MaskedArray):
        raise ValueError("out must be writable and aligned, and must not be a masked array")


class Variable(LazySeries):
    """A variable at full resolution: index it like a NumPy array, with the step first.

    Attributes:
        times: The time of each of its steps.
        run_steps: The run's number for each of its steps, which differ if it was not always written.
        attrs: Its attributes.
        scale: The downsampling factor of each axis.
    """

    def __init__(
        self,
        stored: StoredVariable,
        model: Upscaler | None,
        progress: Progress,
        device: str,
        run: Mapping[str, Variable] | None = None,
    ) -> None:
        self._run = run
        self._stored = stored
        self._progress = progress
        self.reconstructor = create_reconstructor(stored, model, progress, device)
        self.name = stored.name
        self.times = stored.times
        self.run_steps = stored.run_steps
        self.attrs = stored.attrs
        self.shape = (len(stored), *stored.layout.shape)
        self.dtype = stored.layout.dtype
        self.scale = stored.layout.scale

    @cached_property
    def coarse(self) -> LazySeries:
        """The stored coarse series or decoded cell means, or the variable itself if it is not downsampled."""
        return CoarseVariable(self) if self._stored.layout.is_downsampled else self

    @cached_property
    def chunk_grid(self) -> ChunkGrid:
        """The keyframes and the edges of tile groups, at which workers can divide it without repeating work."""
        return read_chunk_grid(self._stored)

    @property
    def lost_steps(self) -> list[int]:
        """Its steps that are lost to corruption. They keep their numbers, and reading one raises ValueError."""
        return self._stored.lost_steps

    def estimate(self, steps: slice = slice(None)) -> Estimate:
        """Estimate the error of these values over the consecutive `steps`, from what the writer measured."""
        selected_steps = range(len(self))[steps]
        if selected_steps.step != 1 or not selected_steps:
            raise ValueError(f"an estimate needs one or more consecutive steps of the {len(self)}, not {steps}")
        with self.reconstructor.lock:
            return estimate_error(self.reconstructor, selected_steps, self._progress)

    def measure_error(self, steps: slice = slice(None)) -> MeasuredError | None:
        """Return the error of the decoded values at each of `steps`, as the writer measured it, before any generator.

        Steps that are lost or hold only a coarse grid are omitted. The result is None if no step was measured.
        """
        with self.reconstructor.lock:
            return read_measured_error(self._stored, range(len(self))[steps])

    def max_error(self, steps: int | slice = slice(None)) -> float | None:
        """Return the absolute error bound at `steps`: 0 if they are lossless, and None if there is none."""
        selection = range(len(self))[steps]
        if isinstance(selection, range):
            return self._stored.get_max_bound(selection)
        return self._stored.get_bound(selection)

    def read_box(self, step: int, box: Box, out: Array | None = None) -> Array:
        with self.reconstructor.lock:
            return self.reconstructor.reconstruct_box(step, box, out)

    @overload
    def read(
        self, step: int, region: Sequence[slice] | None = None, *, out: Array | None = None, device: None = None
    ) -> Array: ...
    @overload
    def read(
        self, step: int, region: Sequence[slice] | None = None, *, out: Tensor, device: Device | None = None
    ) -> Tensor: ...
    @overload
    def read(self, step: int, region: Sequence[slice] | None = None, *, out: None = None, device: Device) -> Tensor: ...

    def read(
        self,
        step: int,
        region: Sequence[slice] | None = None,
        *,
        out: Array | Tensor | None = None,
        device: Device | None = None,
    ) -> Array | Tensor:
        """Return one step as a NumPy array, or as a torch tensor if `device` is given or `out` is a tensor.

        Args:
            step: The step's index.
            region: A slice for each axis of the grid. By default, all of it.
            out: An array or a tensor of the result's shape and dtype, which is filled and returned.
            device: The tensor's device, such as "cuda". On a GPU, the work is queued on the current stream.
        """
        step = self._validate_step(step)
        box = parse_region(region, self.shape[1:])
        if device is None and (out is None or isinstance(out, np.ndarray)):
            if out is not None:
                _validate_array(out, box, self.dtype)
            return self.read_box(step, box, out)
        from insitu_sr.reader.device.device_reading import prepare_tensor

        tensor = prepare_tensor(out, box, self.dtype, device)
        if tensor.is_cpu:
            self.read_box(step, box, tensor.numpy())
        else:
            with self.reconstructor.lock:
                self._device_reader.reconstruct_box(step, box, tensor)
        return tensor

    @cached_property
    def _device_reader(self) -> DeviceReader:
        from insitu_sr.reader.device.device_reading import DeviceReader

        return DeviceReader(self.reconstructor)

    def _validate_step(self, step: int) -> int:
        """Return `step` as a non-negative index."""
        if not -len(self) <= operator.index(step) < len(self):
            raise IndexError(f"step {step} is out of bounds for {len(self)} steps")
        return operator.index(step) % len(self)

    def __getitem__(self, key: Any) -> Any:
        with self.reconstructor.lock:  # Another thread's steps in between would send the decoders back to a keyframe.
            return super().__getitem__(key)

    def regrid(
        self, scale: Factors | None = None, shape: Sequence[int] | None = None, region: Sequence[slice] | None = None
    ) -> ResampledVariable:
        """Return the series on another grid, which covers `region` of the written one, or all of it.

        Args:
            scale: Points per coarse cell, not necessarily an integer: for all downsampled axes, or for each axis.
            shape: The new grid's shape, instead of `scale`. With neither, the resolution is unchanged.
            region: A slice for each axis.
        """
        box = parse_region(region, self.shape[1:])
        if scale is not None and shape is not None:
            raise ValueError("give either a scale or a shape, not both")
        if scale is None:
            target = TargetGrid(box, box.shape if shape is None else validate_integers("shape", shape))
        else:
            factors = np.where(np.greater(self.scale, 1), scale, 1) if np.ndim(scale) == 0 else np.asarray(scale)
            if factors.shape == (self.ndim - 1,):  # from_factors rejects any other shape.
                factors = factors / self.scale
            target = TargetGrid.from_factors(box, factors.tolist())
        target.check_axes_unchanged((axis for axis, factor in enumerate(self.scale) if factor == 1), self.name)
        return ResampledVariable(self, target)

    def at(self, step: int, points: ArrayLike) -> Array:
        """Return the values at `step` and at `points` [..., axes], which are fractional indices of the written grid.

        Component axes take no coordinate, and come first in the result.
        """
        layout = self._stored.layout
        grid = self._stored.grid
        requested_points = np.asarray(points, np.float64)
        if not layout.is_downsampled:
            raise ValueError(f"{self.name!r} was not downsampled, so it has values only at its own points")
        step = self._validate_step(step)
        flat_points = validate_points(requested_points, grid.shape, grid.periodic)
        with self.reconstructor.lock:
            values = sample_points(self.reconstructor, step, flat_points)
        component_shape = [length for axis, length in enumerate(layout.shape) if axis not in layout.spatial_axes]
        return values.reshape((*component_shape, *requested_points.shape[:-1]))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickling completes the fit and includes it, so that no other process repeats it."""
        return operator.getitem, (self._run, self.name), self.pickled_fit

    def __setstate__(self, pickled_fit: bytes) -> None:
        with self.reconstructor.lock:
            self.reconstructor.set_fit(pickle.loads(pickled_fit))
        self.pickled_fit = pickled_fit

    @cached_property
    def pickled_fit(self) -> bytes:
        """The state that a pickle of this variable holds. The first access fits and calibrates the generator."""
        with self.reconstructor.lock:
            return pickle.dumps(self.reconstructor.get_fit())

    def __repr__(self) -> str:
        return f"<Variable {self.name!r} {self.shape} {self.dtype}>"


class CoarseVariable(LazySeries):
    """The coarse series of `variable`, with the same axes. A cell whose points are all missing is NaN."""

    def __init__(self, variable: Variable) -> None:
        self._variable = variable
        self._layout = variable.reconstructor.variable.layout
        axes = zip(self._layout.shape, self._layout.scale, strict=True)
        self.shape = (len(variable), *(-(-length // factor) for length, factor in axes))
        self.dtype = self._layout.dtype

    def read_box(self, step: int, box: Box, out: Array | None = None) -> Array:
        reconstructor = self._variable.reconstructor
        if out is None:
            out = np.empty(box.shape, self.dtype)
        cells = box.select_axes(self._layout.spatial_axes)
        with reconstructor.lock:
            for field, values in iter_field_views(self._layout, out, box):
                values[...] = read_valid_means(reconstructor.series, step, cells, field)[0]
        return out

    def __reduce__(self) -> tuple[Any, ...]:
        return CoarseVariable, (self._variable,)


class ResampledVariable(LazySeries):
    """`variable` on the grid `target`, whose `origin` and `spacing` are in `attrs`."""

    def __init__(self, variable: Variable, target: TargetGrid) -> None:
        self._variable = variable
        self.target = target
        self.shape = (len(variable), *target.shape)
        self.dtype = variable.dtype
        self.attrs = target.transform_attributes(variable.attrs)

    def read_box(self, step: int, box: Box, out: Array | None = None) -> Array:
        reconstructor = self._variable.reconstructor
        if out is None:
            out = np.empty(box.shape, self.dtype)
        with reconstructor.lock:
            return resample_box(reconstructor, step, self.target, box, out)

    def __reduce__(self) -> tuple[Any, ...]:
        return ResampledVariable, (self._variable, self.target)
