"""Defers signals, so that one rank cannot leave a collective operation while the others continue it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType

# Ctrl-C, and the signals that schedulers and watchdogs send to end a job.
_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU


class InterruptDeferral:
    """`pending` is the exception, such as KeyboardInterrupt, that a signal handler has raised inside `defer`."""

    def __init__(self) -> None:
        self.pending: BaseException | None = None

    @contextmanager
    def defer(self) -> Iterator[None]:
        """Run signal handlers as usual, but raise their exception only when the block ends."""
        try:
            with ExitStack() as stack:
                for signal_number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
                    if callable(handler := signal.getsignal(signal_number)):
                        wrapper = partial(self._call_handler, handler)
                        stack.callback(_restore_handler, signal_number, wrapper, handler)
                        signal.signal(signal_number, wrapper)
                yield
        finally:
            pending, self.pending = self.pending, None
            if pending is not None:
                raise pending from None

    def _call_handler(self, handler: Callable[..., object], signal_number: int, frame: FrameType | None) -> None:
        try:
            handler(signal_number, frame)
        except BaseException as error:
            self.pending = self.pending or error


def _restore_handler(signal_number: signal.Signals, wrapper: object, handler: Callable[..., object]) -> None:
    if signal.getsignal(signal_number) is wrapper:  # The handler may have installed another one.
        signal.signal(signal_number, handler)
