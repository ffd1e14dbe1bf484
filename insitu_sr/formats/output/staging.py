"""Temporary files that let steps be computed by keyframe intervals, and then written in order."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from insitu_sr.core.geometry import Array, Box
from insitu_sr.formats.dataset import Dataset, Series
from insitu_sr.formats.output_access import DatasetOutput
from insitu_sr.formats.output_file import write_box

_MIN_STAGED_BYTES = 4 << 10  # Smaller steps are read from their source again.


class StagingArea(DatasetOutput):
    """A raw file in `directory` for each step of each large variable of `dataset`."""

    def __init__(self, directory: Path, dataset: Dataset) -> None:
        self._directory = directory
        self._dataset = dataset
        self.series = [series for series in dataset.variables.values() if series.step_bytes >= _MIN_STAGED_BYTES]
        self._series_indices = {series.name: index for index, series in enumerate(self.series)}

    def _get_path(self, series: Series, step: int) -> Path:
        return self._directory / f"{self._series_indices[series.name]}.{step}"

    def put(self, series: Series, step_index: int, box: Box, values: Array) -> None:
        self._directory.mkdir(exist_ok=True)
        write_box(self._get_path(series, series.steps[step_index]), 0, series.shape, box, values)

    def read_dataset(self) -> Dataset:
        """Return the dataset, with the staged variables read from their files."""
        staged = {series.name: self._read_series(series) for series in self.series}
        return replace(self._dataset, variables=self._dataset.variables | staged)

    def _read_series(self, series: Series) -> Series:
        def read_box(step_index: int, box: Box) -> Array:
            path = self._get_path(series, series.steps[step_index])
            values = np.empty(box.shape, series.dtype)
            row_bytes = series.step_bytes // series.shape[0]
            row_count = max(values.nbytes // row_bytes, 1)  # Mapping a few rows at a time bounds the resident pages.
            for rows in box.iter_tiles((row_count, *box.shape[1:])):
                values[rows.get_slices_in(box)] = np.memmap(path, series.dtype, "r", shape=series.shape)[rows.slices]
            return values

        return replace(
            series,
            read=lambda step_index: read_box(step_index, Box.from_shape(series.shape)),
            read_box=read_box,
            axis_boundaries=None,
            restart_indices=None,
        )

    def remove_step(self, step: int) -> None:
        """Delete the files of `step`, other than those of static variables, which some formats repeat."""
        for series in self.series:
            if not series.is_static:
                self._get_path(series, step).unlink(missing_ok=True)
