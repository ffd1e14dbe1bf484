"""Restores what a damaged run still holds. Checksums are read ahead of the values only once damage is suspected."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from insitu_sr.core.geometry import Array, Box
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.parallel.communicator import Communicator
from insitu_sr.parallel.decomposition import Decomposition
from insitu_sr.reader.resampling import TargetGrid
from insitu_sr.storage.stored_run import LostStepError, StoredVariable


class VariableDamage:
    """The damage to `stored` that affects `series`, its values on the grid `target`. Both have the same step indices.

    Attributes:
        damaged_indices: The step indices at which damage has been found.
        lost_indices: Those of them of which nothing can be written.
    """

    def __init__(self, stored: StoredVariable, series: Series, target: TargetGrid | None) -> None:
        self.damaged_indices: set[int] = set()
        self.lost_indices: set[int] = set()
        self.stored = stored
        self.series = series
        self._target = target

    def check_step(self, index: int) -> tuple[bool, bool]:
        """Return whether step `index` is damaged, and whether it is lost. Only NaN can mark a part of a step."""
        source_box = self._target.box if self._target else None
        if not self.stored.is_lost(index, source_box):
            return False, False
        if self.series.dtype.kind != "f" or self.series.read_box is None or self.series.is_auxiliary:
            return True, True
        with suppress(LostStepError):
            return True, all(self.stored.is_lost(index, box) for box in self.stored.find_blocks(index, source_box))
        return True, True

    def merge_ranks(self, communicator: Communicator) -> None:
        """Add the damage that the other ranks of `communicator` have found."""
        self.damaged_indices.update(*communicator.allgather(self.damaged_indices))

    def mask_lost_blocks(self) -> Series:
        """Return the series with NaN in its lost blocks. Reading a step that is lost raises LostStepError."""
        series = self.series
        if series.read_box is None:
            return series
        return replace(
            series, read=lambda index: self._read_box(index, Box.from_shape(series.shape)), read_box=self._read_box
        )

    def _read_box(self, index: int, box: Box) -> Array:
        try:
            return self.series.read_part(index, box)
        except LostStepError:
            if self.check_step(index)[1]:
                raise
        self.damaged_indices.add(index)
        values = np.full(box.shape, np.nan, self.series.dtype)
        for part in self._split_at_blocks(index, box):
            with suppress(LostStepError):
                values[part.get_slices_in(box)] = self.series.read_part(index, part)
        return values

    def _split_at_blocks(self, index: int, box: Box) -> Decomposition:
        """Return `box` cut at the chunks' boundaries, and at the edges of the blocks of step `index`."""
        block_edges = self.stored.get_block_limits(index).reshape(-1, len(box.shape)).T
        edges = [np.unique(axis_edges).tolist() for axis_edges in block_edges]
        if self._target:
            edges = self._target.map_boundaries(edges)
        axes = zip(box.start, box.stop, edges, self.series.axis_boundaries or edges, strict=True)
        return Decomposition(
            tuple(
                (start, *sorted({cut for cut in itertools.chain(*cuts) if start < cut < stop}), stop)
                for start, stop, *cuts in axes
            )
        )


def scan_damage(variables: dict[str, VariableDamage], steps: range, communicator: Communicator) -> None:
    """Find the damage to `variables` at the run's `steps`, with the checksums divided among `communicator`."""
    items = [
        (name, index)
        for name, damage in variables.items()
        for index, step in enumerate(damage.series.steps)
        if step in steps or damage.series.is_static
    ]

    def check_steps(local_items: Sequence[tuple[str, int]]) -> list[tuple[bool, bool]]:
        return [variables[name].check_step(index) for name, index in local_items]

    for (name, index), (is_damaged, is_lost) in zip(items, communicator.map_allgather(check_steps, items), strict=True):
        if is_damaged:
            variables[name].damaged_indices.add(index)
        if is_lost:
            variables[name].lost_indices.add(index)


def handle_lost_steps(
    variables: dict[str, VariableDamage], dataset: Dataset, steps: range, output_format: str
) -> Dataset:
    """Drop the lost steps of `variables` from `dataset`, whose `steps` are written in `output_format`.

    Where that format would then show another step's values, they are filled with NaN instead.
    """
    path = next(iter(variables.values())).stored.path
    lost = {name: sorted(damage.lost_indices) for name, damage in variables.items()}
    intact = {name: series.drop_steps(lost.get(name, ())) for name, series in dataset.variables.items()}
    intact_steps = {step for series in intact.values() for step in series.steps}
    if not any(len(series) if series.is_static else len(series.select_steps(steps)) for series in intact.values()):
        raise ValueError(f"{path} is corrupt, and all of the selected steps are lost")
    result = dict(intact)
    for name, series in dataset.variables.items():
        lost_indices = lost.get(name, [])
        if output_format == "npy" and lost_indices and not series.is_coordinate:  # a row's index is its only label
            if series.dtype.kind != "f":
                raise ValueError(
                    f"{path} is corrupt, and a .npy file of {series.dtype} cannot mark the lost steps of "
                    f"{name!r} with NaN: write .h5, .nc or .bp"
                )
            result[name] = series.fill_with_nan(lost_indices)
        elif output_format == "vtk.hdf_writer" and series.dtype.kind == "f":  # a skipped step repeats the last
            empty_indices = [index for index in lost_indices if series.steps[index] not in intact_steps]
            result[name] = series.fill_with_nan(lost_indices).drop_steps(empty_indices)
    return replace(dataset, variables={name: series for name, series in result.items() if len(series)})
