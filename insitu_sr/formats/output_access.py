"""The interface of an output format, and what it requires of the boxes that are written to it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from insitu_sr.core.geometry import Array, Box, Shape
from insitu_sr.formats.dataset import Dataset, Series


@dataclass(frozen=True)
class OutputAccess:
    """The default is a file that one process writes, in any boxes and in any order."""

    is_parallel: bool = False  # Every rank opens it. With `is_step_ordered`, they do so collectively.
    is_step_ordered: bool = False  # A step must end before the next one is written.
    needs_slabs: bool = False  # Only the first axis may be cut.
    chunk_shapes: Mapping[str, Shape] = field(default_factory=dict)  # By variable. No box may split a chunk.
    serial_names: Collection[str] = ()  # Variables whose steps share a chunk, so that one rank must write them all.
    # Variables that need the same boxes on the first `overlap_ndim` axes, each extended by one point towards 0.
    overlap_names: Collection[str] = ()
    overlap_ndim: int = 0

    @property
    def is_collective(self) -> bool:
        """Whether opening, flushing, ending a step and closing are collective."""
        return self.is_parallel and self.is_step_ordered


class DatasetOutput(ABC):
    """An open output file. Each format's class `Output` derives from it, and takes the arguments of `open_output`."""

    @classmethod
    def get_access(cls, dataset: Dataset) -> OutputAccess:
        """Return how this format can be written for `dataset`."""
        return OutputAccess()

    @abstractmethod
    def put(self, series: Series, step_index: int, box: Box, values: Array) -> None:
        """Write `values` to `box` of `series` at `step_index`."""

    def flush(self) -> None:  # noqa: B027
        """Write out any buffers, so that the values survive a kill."""

    def end_step(self, step: int) -> None:
        """Complete the dataset's `step` of a step-ordered output, so that it survives a kill."""
        self.flush()

    def close(self) -> None:  # noqa: B027
        """Close the file. Raise OSError if a write has failed."""
