"""The Python binding of the core's writer."""

from __future__ import annotations

import atexit
import numbers
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from insitu_sr import _core
from insitu_sr.core.array_interop import as_readable_array, make_array_view
from insitu_sr.core.attributes import AXIS_POSITIONS, Attributes, validate_attributes
from insitu_sr.core.downsampling import Scale, validate_integers
from insitu_sr.core.missing_values import fill_masked
from insitu_sr.core.options import Options, Periodic
from insitu_sr.writer.backend import Backend

if TYPE_CHECKING:
    from mpi4py import MPI
    from numpy.typing import ArrayLike


class Writer:
    """Reduces each rank's blocks in situ, and writes them to a run.

    Opening, each `step` and closing are collective over `comm`; `put` is not. An error on one rank
    is raised on all of them, and the steps that had ended stay in the run.

    Args:
        path: The run, a BP5 directory.
        comm: An mpi4py communicator. Without one, this process writes serially.
        scale: The downsampling factor, or one for each axis. A single factor skips axes shorter than 12.
        filter: "mean" or "trilinear".
        exact: Keep the coarse grid's floats instead of quantising them.
        periodic: True, the indices of the periodic axes, or one flag for each axis.
        psnr: The least PSNR of each step and component, in dB: 40 if no quality is given. 0 keeps only a coarse grid.
        ratio: A byte budget: each variable takes at most its raw size over `ratio`, at the best quality that fits.
        max_relative_error: A bound on every value's error, as a fraction of that value. Zeros and signs are exact.
        value_range: A fixed range for `psnr`, instead of each step's own.
        keyframe_interval: The steps from one keyframe to the next, 32 by default. With 1, no history is kept.
        effort: "best" for the fewest bytes, "fast", or "auto", which is "fast" for blocks above 2**22 points.
        max_error: A bound on every value's error: absolute, or relative to the step's range, such as "0.1%".
        fill_value: The number that marks a missing value. Like NaN, it is read back exactly, at the same points.
        attrs: Attributes of the run: text, numbers or lists of either.
        mode: "x" fails if `path` exists, "w" replaces a run or a BP file, and "a" appends to it.
        engine: "BP5", or "SST" to stream the steps as well, to `insitu-sr reconstruct --follow`.
        disk: With SST, False writes no file. The writer then waits for its reader.
        engine_parameters: Parameters of ADIOS2's engine, which override the defaults.
        timeout: The seconds for which a failing or interrupted rank waits for the others, before the writer closes.
        threads: The threads that encode on this rank, or "auto" for the cores that it is bound to.
        asynchronous: Let `put` only copy its block, and encode each step while the simulation continues.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        comm: MPI.Intracomm | None = None,
        *,
        scale: Scale = 4,
        filter: str = "mean",
        exact: bool = False,
        periodic: Periodic = False,
        psnr: float | None = None,
        ratio: float | None = None,
        max_relative_error: float | None = None,
        value_range: float | None = None,
        keyframe_interval: int | None = None,
        effort: str | None = None,
        max_error: float | str | None = None,
        fill_value: float | None = None,
        attrs: Mapping[str, object] | None = None,
        mode: str = "x",
        engine: str = "BP5",
        disk: bool = True,
        engine_parameters: Mapping[str, object] | None = None,
        timeout: float = _core.DEFAULT_TIMEOUT_SECONDS,
        threads: int | str = 1,
        asynchronous: bool = False,
    ) -> None:
        self._backend = Backend()
        self._is_in_step = False
        self.path = Path()
        option_map = {"mode": str(mode), "engine": str(engine), "disk": str(bool(disk))}
        run_attrs: Attributes = {}
        argument_error = None  # The core reports it to all ranks.
        try:
            self.path = Path(path).absolute()
            run_attrs = validate_attributes(attrs)
            option_map |= Options(
                scale,
                filter,
                exact,
                periodic,
                max_error,
                fill_value,
                psnr,
                value_range,
                effort,
                ratio,
                max_relative_error,
                keyframe_interval,
            ).to_option_map()
            option_map |= {f"adios2.{key}": str(value) for key, value in dict(engine_parameters or {}).items()}
            option_map |= {"timeout": str(timeout), "threads": str(threads), "asynchronous": str(bool(asynchronous))}
        except Exception as error:
            argument_error = error
        try:
            with self._backend.interrupts.defer():
                self._backend.connect(comm)
                self._core = _core.Writer(self._backend, self.path, option_map, _serialize_error(argument_error))
                self._backend.timeout = float(timeout)
                atexit.register(self._close_at_exit)
                if asynchronous:
                    self._backend.call_before_finalize(self._close_at_exit)
            self._core.set_attributes(run_attrs)
        except BaseException as error:
            if hasattr(self, "_core"):
                self._run_collective(self._core.close, error)
            self._backend.free_communicator()
            raise argument_error or error from None

    @contextmanager
    def step(self, time: float | None = None, *, lossless: bool = False) -> Iterator[None]:
        """Write one output step, which is on disk when the `with` block ends. A step that fails is omitted entirely.

        With `asynchronous`, the step is on disk, or raises its error, when the next one ends or the writer closes.

        Args:
            time: The simulation time. It defaults to the step's number.
            lossless: Store every block of this step bit for bit.
        """
        self._core.check_can_begin_step()
        try:
            if not (time is None or isinstance(time, numbers.Real) or getattr(time, "shape", None) == ()):
                raise ValueError(f"time must be a finite number, not {time!r}")
            self._core.begin_step(None if time is None else float(time), bool(lossless))
            self._is_in_step = True
            yield
        except BaseException as error:
            self._run_collective(self._core.end_step, error)
            raise
        self._run_collective(self._core.end_step, None)

    def put(
        self,
        name: str,
        block: Any,
        shape: Sequence[int] | None = None,
        start: Sequence[int] | None = None,
        *,
        lossless: bool = False,
        scale: Scale | None = None,
        filter: str | None = None,
        exact: bool | None = None,
        periodic: Periodic | None = None,
        psnr: float | None = None,
        ratio: float | None = None,
        max_relative_error: float | None = None,
        value_range: float | None = None,
        keyframe_interval: int | None = None,
        effort: str | None = None,
        max_error: float | str | None = None,
        fill_value: float | None = None,
        coords: Mapping[int, ArrayLike] | None = None,
        attrs: Mapping[str, object] | None = None,
    ) -> None:
        """Reduce one block of a variable. The caller may modify the block once this returns.

        The options from `scale` to `fill_value` override the writer's, which have the same names.
        A variable keeps the options of its first `put`.

        Args:
            name: The variable's name.
            block: Any strided view: NumPy's, or on a GPU, torch's or CuPy's.
            shape: The global shape. Without `shape` and `start`, `block` is the entire variable.
            start: The global index of the first element of `block`.
            lossless: Store this block bit for bit, as scalars, integers and booleans always are.
            coords: For a stretched axis, its index and the coordinates of all of its points in the global grid.
            attrs: Attributes of the variable: text, numbers or lists of either.
        """
        if not self._is_in_step:
            raise ValueError("put must be called inside `with writer.step():`")
        if not isinstance(name, str) or not name.isprintable():
            raise ValueError(f"a variable's name must be printable text, not {name!r:.1100}")
        try:
            option_map = Options(
                scale,
                filter,
                exact,
                periodic,
                max_error,
                fill_value,
                psnr,
                value_range,
                effort,
                ratio,
                max_relative_error,
                keyframe_interval,
            ).to_option_map()
            variable_attrs = None if attrs is None else validate_attributes(attrs)
            if np.ma.is_masked(block):
                block = fill_masked(block, self._core.get_fill_value(name, option_map, variable_attrs))
            values = make_array_view(as_readable_array(block))
            if values.dtype.kind not in "biu" and values.dtype.char not in "fd":
                raise TypeError(f"the type must be float32, float64, an integer or bool, not {values.dtype}")
            if coords is not None and (positions := _convert_coords(coords, len(values.shape))):
                variable_attrs = (variable_attrs or {}) | positions
            shape = None if shape is None else validate_integers("shape", shape)
            start = None if start is None else validate_integers("start", start)
        except (TypeError, ValueError) as error:
            error_type = TypeError if isinstance(error, TypeError) else ValueError
            raise error_type(f"variable {name!r}: {error}") from None
        self._core.put(name, values, shape, start, bool(lossless), option_map, variable_attrs)

    @property
    def bytes_written(self) -> int:
        """The size of the files that this writer has written, for all ranks. With `disk=False`, the bytes streamed."""
        return self._core.bytes_written

    def close(self) -> None:
        """Close the run. This is collective, and happens automatically at the end of a `with` block."""
        self._run_collective(self._core.close, None)

    def _run_collective(
        self, collective: Callable[[tuple[str, bytes] | None], None], error: BaseException | None
    ) -> None:
        """Call `collective`, which reports `error` to the other ranks. The caller then raises `error`."""
        self._is_in_step = False
        with self._backend.interrupts.defer():
            try:
                collective(_serialize_error(error))
            except BaseException:
                if error is None:
                    raise
            finally:
                if self._core.is_closed:
                    atexit.unregister(self._close_at_exit)
                    self._backend.free_communicator()

    def _close_at_exit(self) -> None:
        if self._backend.comm is None or not sys.modules["mpi4py.MPI"].Is_finalized():
            self._run_collective(self._core.close, getattr(sys, "last_exc", None))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._run_collective(self._core.close, error)


def _convert_coords(coords: Mapping[int, ArrayLike], ndim: int) -> Attributes:
    """Return the attributes that store `coords` for an array with `ndim` axes. The core checks their values."""
    if not isinstance(coords, Mapping):
        raise TypeError(f"coords must be a dict from axis indices to coordinates, not {coords!r:.100}")
    attributes: Attributes = {}
    for axis, values in coords.items():
        if not isinstance(axis, numbers.Integral) or not -ndim <= int(axis) < ndim:
            raise ValueError(f"coords names axis {axis!r}, but the block has {ndim} axes")
        positions = np.asarray(values)
        if positions.ndim != 1 or positions.size == 0 or positions.dtype.kind not in "iuf":
            raise TypeError(f"coords of axis {axis} must be a flat list of numbers, not {values!r:.100}")
        attributes[f"{AXIS_POSITIONS}{int(axis) % ndim}"] = tuple(positions.astype(np.float64).tolist())
    return attributes


def _serialize_error(error: BaseException | None) -> tuple[str, bytes] | None:
    return None if error is None else (type(error).__name__, str(error).encode(errors="replace"))
