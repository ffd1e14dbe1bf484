"""`insitu_sr.open`: a run as a mapping from names to variables."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from insitu_sr.core.progress import Progress, ignore_progress
from insitu_sr.models.loading import is_model_name, load_upscaler
from insitu_sr.reader.variable import Variable
from insitu_sr.storage.discovery import open_run
from insitu_sr.storage.stored_run import LostStepError

type Model = str | os.PathLike[str]


class Run(Mapping[str, Variable]):
    """A run's variables by name, with its `times` and `attrs`. It may be read from many threads, and pickled.

    The parameters are those of `open`.
    """

    def __init__(
        self, path: Path, model: Model | None, progress: Progress, session: int | None = None, device: str = "auto"
    ) -> None:
        self._model = None if model is None else load_upscaler(model, device)
        if device not in ("auto", "cpu"):  # These two are always valid, so they need no import of torch.
            from insitu_sr.parallel.devices import resolve_device

            resolve_device(device)
        self.stored = open_run(path, session)
        self.path = path
        self.times = self.stored.times
        self.attrs = self.stored.attrs
        self._device = device
        self._progress = progress
        self._variables: dict[str, Variable] = {}
        self._lock = threading.Lock()
        absolute_model = model if model is None or is_model_name(model) else Path(model).absolute()
        last_session = self.stored.session_count - 1 if session is None else session
        self._reopen_arguments = path.absolute(), absolute_model, ignore_progress, last_session, device

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling opens the run again, without any session that was appended since this one was opened."""
        name = next(iter(self))
        step = len(self.stored.variables[name]) - 1
        return Run, self._reopen_arguments, (name, step, self._get_checksum(name, step))

    def __setstate__(self, state: tuple[str, int, int | None]) -> None:
        name, step, checksum = state
        if self._get_checksum(name, step) != checksum:
            raise OSError(f"{self.path} has been replaced since it was pickled")

    def _get_checksum(self, name: str, step: int) -> int | None:
        variable = self.stored.variables.get(name)
        with suppress(LostStepError):
            if variable is not None and step < len(variable):
                return variable.get_summary(step).checksum
        return None

    @property
    def lost_steps(self) -> list[int]:
        """The steps at which any variable is lost to corruption."""
        return self.stored.lost_steps

    def get_readable_names(self) -> list[str]:
        """Return the names of the variables that have at least one step that is not lost."""
        return [name for name, variable in self.stored.variables.items() if variable.is_readable]

    def __getitem__(self, name: str) -> Variable:
        if name not in self:
            raise KeyError(f"{self.path} has no variable {name!r}: it has {', '.join(self)}")
        with self._lock:
            if name not in self._variables:
                stored = self.stored.variables[name]
                self._variables[name] = Variable(stored, self._model, self._progress, self._device, self)
            return self._variables[name]

    def __contains__(self, name: object) -> bool:
        return name in self.stored.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored.variables)

    def __len__(self) -> int:
        return len(self.stored.variables)

    def close(self) -> None:
        """Close the run. Reading its files afterwards raises ValueError."""
        self.stored.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open(
    path: str | os.PathLike[str],
    model: Model | None = None,
    *,
    device: str = "auto",
    session: int | None = None,
    progress: Progress = ignore_progress,
) -> Run:
    """Open a run for reading, which never modifies it.

    Args:
        path: The run.
        model: A model file, or a name such as "pretrained" or "spline". By default, the first
            read of a variable fits a generator to its samples, or takes that fit from the cache.
        device: Where a network runs: "cpu", "cuda" or "cuda:N". The default is a GPU if there is one.
        session: Show the run as it was when that session ended. The first is 0, and each append adds one.
        progress: Called during a fit with a task's description and its completed fraction.
    """
    return Run(Path(path), model, progress, session, device)
