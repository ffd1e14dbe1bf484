"""Isolates the generators from the torch settings of the program that calls the reader."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


class _FullPrecision:
    """Overrides `fp32_precision`. It is process-wide, so the last thread to exit restores the caller's values."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._user_count = 0
        self._overridden: list[tuple[Any, str]] = []

    def __enter__(self) -> None:
        backends: Any = torch.backends
        operators = [backends.mkldnn.conv, backends.mkldnn.matmul]
        if torch.cuda.is_initialized():
            operators += [backends.cudnn.conv, backends.cuda.matmul]
        with self._lock:
            self._user_count += 1
            for operator in operators:
                if operator.fp32_precision not in ("none", "ieee"):
                    self._overridden.append((operator, operator.fp32_precision))
                    operator.fp32_precision = "ieee"

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            while self._overridden and not self._user_count:
                operator, precision = self._overridden.pop()
                operator.fp32_precision = "none"  # An inherited value must stay inherited.
                if operator.fp32_precision != precision:
                    operator.fp32_precision = precision


_FULL_PRECISION = _FullPrecision()


@contextmanager
def isolate_torch_settings() -> Iterator[None]:
    """Run with full float32 precision, the CPU as default device, gradients enabled, and autocast disabled."""
    with ExitStack() as stack:
        if torch.get_default_device().type != "cpu":  # A device context adds a Python call to every operator.
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(_FULL_PRECISION)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


@contextmanager
def select_cudnn_algorithms(deterministic: bool) -> Iterator[None]:
    """Enable cuDNN without autotuning. `deterministic` restricts it to reproducible algorithms.

    `torch.backends.cudnn.flags` is unusable here: it raises once the caller has set `fp32_precision`.
    """
    cudnn = torch.backends.cudnn
    previous = cudnn.enabled, cudnn.benchmark, cudnn.deterministic
    cudnn.enabled = True
    cudnn.benchmark = False
    cudnn.deterministic = deterministic
    try:
        yield
    finally:
        cudnn.enabled, cudnn.benchmark, cudnn.deterministic = previous
