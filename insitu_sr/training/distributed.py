"""Data-parallel training: each rank draws its own examples, and all apply the mean gradient."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed

from insitu_sr.parallel.communicator import Communicator
from insitu_sr.training.mpi_store import MpiStore


@contextmanager
def join_process_group(communicator: Communicator) -> Iterator[None]:
    """Form a process group of the ranks of `communicator`. On one node, Gloo and NCCL listen only on loopback."""
    if communicator.size == 1:
        yield
        return
    if communicator.local_size == communicator.size:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    has_gpu_per_rank = torch.cuda.device_count() >= communicator.local_size
    backend = "cpu:gloo,cuda:nccl" if has_gpu_per_rank else "gloo"
    store = MpiStore(communicator.comm)
    distributed.init_process_group(backend, store=store, world_size=communicator.size, rank=communicator.rank)
    yield  # After an error, the collective clean-up would deadlock, so the caller aborts the job instead.
    distributed.destroy_process_group()
    communicator.comm.Barrier()
    store.close()


def get_rank() -> int:
    """Return this process's rank in the process group, or 0 if there is no group."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def average_tensors(tensors: list[Tensor]) -> None:
    """Replace each of `tensors`, in place, by its mean over the ranks."""
    if distributed.is_initialized():
        buffer = torch.cat([tensor.reshape(-1) for tensor in tensors]) / distributed.get_world_size()
        distributed.all_reduce(buffer)
        for tensor, mean in zip(tensors, buffer.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))


def average_seconds(seconds: float) -> float:
    """Return the mean of `seconds` over the ranks, so that all compute the same learning rate and last iteration."""
    mean = torch.tensor([seconds], dtype=torch.float64)
    average_tensors([mean])
    return mean.item()
