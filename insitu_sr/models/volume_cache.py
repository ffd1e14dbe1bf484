"""Copies cells of coarse volumes to a device, and keeps the most recent volumes on a GPU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from insitu_sr.core.geometry import Array
from insitu_sr.core.separable_filter import select_indices

MAX_CACHED_CELLS = 1 << 24  # In one volume.
MAX_CACHED_VOLUMES = 3  # One step window.


class VolumeCache:
    """Caches read-only volumes by address. Each entry references its array, so that the address is not reused."""

    def __init__(self) -> None:
        self._entries: dict[object, tuple[Array, Tensor]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy starts empty, since the keys are addresses."""
        return VolumeCache, ()

    def gather_cells(self, volume: Array, indices: Sequence[Array], device: torch.device) -> Tensor:
        """Return `volume` at the Cartesian product of the per-axis `indices`, as float64 on `device`."""
        if device.type == "cpu" or volume.flags.writeable or volume.size > MAX_CACHED_CELLS:
            unique_indices, indices = zip(*(np.unique(index, return_inverse=True) for index in indices), strict=True)
            cells = torch.as_tensor(np.array(select_indices(volume, unique_indices), np.float64), device=device)
        else:
            cells = self._upload_volume(volume, device)
        for axis, axis_indices in enumerate(indices):
            if (np.diff(axis_indices) == 1).all():
                cells = cells.narrow(axis, axis_indices[0], len(axis_indices))
            else:
                cells = cells.index_select(axis, torch.as_tensor(axis_indices, device=device))
        return cells

    def _upload_volume(self, volume: Array, device: torch.device) -> Tensor:
        entries = self._entries  # Another thread may replace the attribute.
        key = (volume.ctypes.data, volume.shape, volume.strides)
        if key not in entries:
            tensor = torch.tensor(volume, dtype=torch.float64, device=device)
            entries = dict([*entries.items(), (key, (volume, tensor))][-MAX_CACHED_VOLUMES:])
            self._entries = entries
        return entries[key][1]
