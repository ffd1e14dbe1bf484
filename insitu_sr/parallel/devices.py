"""Selects the device that torch computes on."""

import torch

from insitu_sr.parallel.communicator import get_communicator


def resolve_device(name: str) -> torch.device:
    """Return the device called `name`. "auto" is an accelerator if there is one, and otherwise the CPU.

    Without an index, a node's accelerators are assigned round-robin to its ranks.
    """
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator and name in ("auto", accelerator.type):
        return torch.device(accelerator.type, get_communicator().local_rank % torch.accelerator.device_count())
    if name == "auto":
        return torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise ValueError(f"the device must be auto, cpu, cuda or cuda:N, not {name!r}") from None
    if device.type != "cpu" and (
        accelerator is None
        or device.type != accelerator.type
        or (device.index or 0) >= torch.accelerator.device_count()
    ):
        raise ValueError(f"torch finds no device {name} on this machine")
    return device
