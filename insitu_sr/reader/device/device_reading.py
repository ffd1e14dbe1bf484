"""Reconstructs a box into a torch tensor, with as much of the work as possible on that tensor's device."""

import functools

import numpy as np
import torch
from torch import Tensor

from insitu_sr.core.geometry import Box
from insitu_sr.models.base import inference_context
from insitu_sr.parallel.devices import resolve_device
from insitu_sr.reader.device.device_decoding import (
    PackedGroups,
    allocate_host_tensor,
    pack_tile_groups,
    store_tile_groups,
)
from insitu_sr.reader.device.device_upscaling import upscale_on_device
from insitu_sr.reader.prefetching import Prefetcher
from insitu_sr.reader.reconstructor import Reconstructor
from insitu_sr.storage.stored_run import iter_field_indices


def prepare_tensor(out: object, box: Box, dtype: np.dtype[np.generic], device: object) -> Tensor:
    """Return a tensor for `box` of a variable with `dtype` on `device`: `out` after validation, or else a new one."""
    if dtype.char in "gG":
        raise TypeError(f"torch has no type for {dtype}, so omit device")
    torch_dtype = torch.from_numpy(np.empty(0, dtype)).dtype
    resolved_device = None if device is None else resolve_device(str(device))
    if out is None:
        return torch.empty(box.shape, dtype=torch_dtype, device=resolved_device)
    if not isinstance(out, Tensor):
        raise TypeError(f"out must be a torch tensor, or a NumPy array if there is no device, not {type(out).__name__}")
    if resolved_device and resolved_device != out.device and str(device) not in ("auto", out.device.type):
        raise ValueError(f"out is on {out.device}, but device is {device}")
    if (out.shape, out.dtype) != (box.shape, torch_dtype):
        raise ValueError(f"out must be {torch_dtype} of shape {box.shape}, not {out.dtype} of {tuple(out.shape)}")
    if out.requires_grad or any(
        length > 1 and not stride for length, stride in zip(out.shape, out.stride(), strict=True)
    ):
        raise ValueError("out must be writable in place, so it can neither require a gradient nor be expanded")
    return out


class DeviceReader:
    """Writes the values of `reconstructor` to tensors. Callers hold its lock."""

    def __init__(self, reconstructor: Reconstructor) -> None:
        self._reconstructor = reconstructor
        self._prefetcher = Prefetcher[PackedGroups | None]()

    def reconstruct_box(self, step: int, box: Box, out: Tensor) -> None:
        """Write `box` of the variable, including its component axes, at `step` to `out`."""
        reconstructor = self._reconstructor
        layout = reconstructor.variable.layout
        if not layout.is_downsampled:
            staging = allocate_host_tensor(box.shape, layout.dtype, out.device)
            reconstructor.reconstruct_box(step, box, staging.numpy())
            _upload_tensor(staging, out)
            return
        points = box.select_axes(layout.spatial_axes)
        with inference_context():
            fields = out.movedim(layout.spatial_axes, list(range(-len(points.shape), 0)))
            views = [(field, fields[component]) for field, component in iter_field_indices(layout, box)]
        for field, values in views:
            if reconstructor.denoised:
                reconstructor.denoised.prepare_step(step, field, points)
            self._restore_field(step, field, points, values)
            if reconstructor.denoised:
                reconstructor.denoised.denoise_field(step, field, points, values)

    def _restore_field(self, step: int, field: int, points: Box, out: Tensor) -> None:
        reconstructor = self._reconstructor
        if reconstructor.needs_upscaler(step, field, points):
            if upscale_on_device(reconstructor, step, field, points, out):
                return
        else:
            pack = functools.partial(
                pack_tile_groups, reconstructor.series, field=field, points=points, device=out.device
            )
            if packed := self._prefetcher.read_step(pack, step, field, points, len(reconstructor.variable)):
                store_tile_groups(packed, points, out)
                return
        staging = allocate_host_tensor(points.shape, reconstructor.variable.layout.dtype, out.device)
        reconstructor.restore_field(step, field, points, staging.numpy())
        _upload_tensor(staging, out)


@inference_context()
def _upload_tensor(staging: Tensor, out: Tensor) -> None:
    out.copy_(staging, non_blocking=True)
