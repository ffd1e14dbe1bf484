"""Programs for the run_mpi fixture. Usage: mpi_programs.py gathered|parallel FUNCTION [ARGUMENT ...]"""

import json
import os
import resource
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from mpi4py import MPI
from synthetic_data import generate_waves, split_into_blocks

import insitu_sr
from insitu_sr.adios.bindings import bindings
from insitu_sr.core.geometry import Box
from insitu_sr.writer.backend import Backend

comm = MPI.COMM_WORLD
SHAPE = (8 * comm.size, 20)
BLOCK, START = generate_waves(1, (8, 20), comm.rank)[0], (8 * comm.rank, 0)


def write_step(writer):
    with writer.step():
        writer.put("u", BLOCK, SHAPE, START)


def write_decomposed(source, path, splits, options):
    """Blocks are assigned to ranks round-robin, so a rank may have several or none."""
    series = np.load(source, mmap_mode="r")
    local_blocks = split_into_blocks(series.shape[1:], json.loads(splits))[comm.rank :: comm.size]
    with insitu_sr.Writer(path, comm=comm, **json.loads(options)) as writer:
        for values in series:
            with writer.step():
                for box in local_blocks:
                    writer.put("u", values[box.slices], values.shape, box.start)
    assert "torch" not in sys.modules


def write_many_blocks():
    """Rank 0 has no block at step 1, and the first component is constant in some blocks."""
    values = np.random.default_rng(0).random((2, 96, 512), "f4")
    values[0, :16] = 0.5
    values[0, 16:24] = 1e6
    blocks = list(Box.from_shape(values.shape).iter_tiles((1, 8, 8)))
    with insitu_sr.Writer("run.bp", comm=comm, attrs={"code": "test"}) as writer:
        for step in range(3):
            first_rank = int(step == 1)
            local_blocks = blocks[comm.rank - first_rank :: comm.size - first_rank] if comm.rank >= first_rank else []
            with writer.step():
                writer.put("energy", float(step))
                writer.put("labels", np.arange(500) ** 3, (500 * comm.size,), (500 * comm.rank,))
                for box in local_blocks:
                    writer.put("u", values[box.slices] + step, values.shape, box.start, attrs={"units": "K"})
    with insitu_sr.Writer("run.bp", comm=comm, mode="a") as writer, writer.step():
        writer.put("energy", 3.0)


def write_mixed_variables():
    with insitu_sr.Writer("run.bp", comm=comm, attrs={"code": "test"}) as writer:
        for step in range(4):
            with writer.step(time=step / 2):
                writer.put("u", BLOCK + step, SHAPE, START, lossless=step == 2)
                if step == 3:  # exceeds rank 0's gather buffer
                    noise = np.random.default_rng(comm.rank).integers(2**63, size=(1, 600_000))
                    writer.put("noise", noise, (comm.size, noise.size), (comm.rank, 0))
                writer.put("energy", 1.5 * step)
                writer.put("owner", np.full((1, 3), comm.rank), (comm.size, 3), (comm.rank, 0))
                if comm.rank == comm.size - 1 and step % 2:
                    writer.put("probe", np.arange(5.0) + step, attrs={"units": "K"})


def write_moving_block():
    """One block moves between ranks, so a stale encoder must not be reused."""
    with insitu_sr.Writer("run.bp", comm=comm) as writer:
        for step, values in enumerate(generate_waves(8, (32, 32))):
            with writer.step():
                if comm.rank == step // 2 % 2:
                    writer.put("u", values)


def inject_fault(fault):
    """Write one valid step, then inject `fault` on the last rank. Each rank saves its error."""
    is_faulty_rank = comm.rank == comm.size - 1
    invalid_arguments = {
        "overlap": {"start": (START[0] - 1, 0)},
        "hole": {"block": BLOCK[:-1]},
        "outside": {"start": (START[0] + 1, 0)},
        "type": {"block": BLOCK.astype(complex)},
    }
    try:
        path = "other.bp" if fault == "path" and is_faulty_rank else "run.bp"
        with insitu_sr.Writer(path, comm=comm, scale=0 if fault == "scale" and is_faulty_rank else 4) as writer:
            write_step(writer)
            if fault == "crash" and is_faulty_rank:
                raise ZeroDivisionError("the solver diverged")
            if not (fault == "early_close" and is_faulty_rank):
                with writer.step():
                    writer.put(
                        "u",
                        **{"block": BLOCK, "shape": SHAPE, "start": START}
                        | invalid_arguments.get(is_faulty_rank and fault, {}),
                    )
                    writer.put(
                        "v", BLOCK, SHAPE, START, filter="trilinear" if fault == "filter" and is_faulty_rank else "mean"
                    )
                    writer.put("dt", 0.2 if fault == "scalar" and is_faulty_rank else 0.1)
    except Exception as error:
        save_error(error)


def recover_from_failed_step():
    with insitu_sr.Writer("run.bp", comm=comm) as writer:
        for step, values in enumerate(generate_waves(5, (16 * comm.size, 32))):
            try:
                with writer.step(time=step):
                    writer.put("u", values[16 * comm.rank :][:16], values.shape, (16 * comm.rank, 0))
                    if step == 2 and comm.rank == 1:
                        raise ValueError("skip this step")
            except ValueError:
                assert step == 2


def fail_during_user_communication():
    with insitu_sr.Writer("run.bp", comm=comm, timeout=0.5) as writer:
        write_step(writer)
        if comm.rank == 1:
            raise ZeroDivisionError("the solver diverged")
        comm.recv(source=1)


def save_error(error):
    Path(f"error{comm.rank}").write_text(f"{type(error).__name__}: {error}")


def fail_past_timeout():
    """Rank 0 reaches a step only after rank 1 has failed in it and has timed out."""
    with insitu_sr.Writer("run.bp", comm=comm, timeout=0.1) as writer:
        write_step(writer)
        if comm.rank == 0:
            comm.recv(source=1)
        with suppress(ValueError), writer.step():
            writer.put("u", BLOCK, SHAPE, START, scale=4 if comm.rank == 0 else -1)
        if comm.rank == 1:
            comm.send(None, dest=0)
        try:
            write_step(writer)
        except ValueError as error:
            save_error(error)
    comm.barrier()


def interrupt_inside_collective(writer_kind):
    """The last rank gets SIGINT as it starts an allreduce in the second step."""
    method = Backend.allreduce

    def interrupt_and_call(*arguments):
        signal.raise_signal(signal.SIGINT)
        return method(*arguments)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with insitu_sr.Writer("run.bp", comm=comm, asynchronous=writer_kind == "asynchronous") as writer:
            write_step(writer)
            if comm.rank == comm.size - 1:
                Backend.allreduce = interrupt_and_call
            with writer.step():
                writer.put("u", BLOCK, SHAPE, START)
                writer.put("energy", 1.0)
            write_step(writer)
    except (KeyboardInterrupt, RuntimeError) as error:
        save_error(error)


def interrupt_while_waiting():
    """Rank 0 is interrupted while it waits for rank 1, which never enters the step."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with insitu_sr.Writer("run.bp", comm=comm, timeout=0.2) as writer:
        write_step(writer)
        if comm.rank == 1:
            time.sleep(600)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        write_step(writer)


def change_scalars():
    """No rank may gather, although the values and the set of scalars change."""
    Backend.gather = None
    with insitu_sr.Writer("run.bp", comm=comm) as writer:
        for step in range(3):
            with writer.step():
                writer.put("energy", 1.5 * step)
                if comm.rank == comm.size - 1:
                    writer.put("probe", -step)
                writer.put(f"counter{step}", step, attrs={"step": step})


def exceed_file_size_limit():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    noise = np.random.default_rng(comm.rank).random((64, 256))
    try:
        with insitu_sr.Writer("run.bp", comm=comm, max_error=0) as writer:
            for step in range(20):
                with writer.step():
                    writer.put("u", np.roll(noise, step), (64 * comm.size, 256), (64 * comm.rank, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    except OSError as error:
        save_error(error)


def kill_rank():
    with insitu_sr.Writer("run.bp", comm=comm) as writer:
        for _ in range(3):
            write_step(writer)
        with writer.step():
            if comm.rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    """Limit the size of rank 0's files, and report little free space on every rank."""
    try:
        with insitu_sr.Writer("run.bp", comm=comm) as writer:
            write_step(writer)
            write_step(writer)
            usage, limits = shutil.disk_usage("."), resource.getrlimit(resource.RLIMIT_FSIZE)
            shutil.disk_usage = lambda _: usage._replace(free=100)
            if comm.rank == 0:
                resource.setrlimit(resource.RLIMIT_FSIZE, (Path("run.bp/data.0").stat().st_size + 100, limits[1]))
            write_step(writer)
    except OSError as error:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        save_error(error)


def write_in_both_ways(source, qualities):
    """Write a synchronous and an asynchronous run in each quality. The last rank has no block."""
    assert MPI.Query_thread() == MPI.THREAD_SINGLE
    series = np.load(source)

    def require_main_thread(method):
        def call_method(*arguments):
            assert threading.current_thread() is threading.main_thread()
            return method(*arguments)

        return call_method

    for name in "allreduce", "gather", "broadcast", "send", "receive", "open_engine":
        setattr(Backend, name, require_main_thread(getattr(Backend, name)))
    for index, quality in enumerate(json.loads(qualities)):
        for name, options in {"synchronous": {}, "asynchronous": {"asynchronous": True, "threads": 2}}.items():
            with insitu_sr.Writer(f"{name}{index}.bp", comm=comm, **quality, **options) as writer:
                for values in series:
                    with writer.step():
                        for box in split_into_blocks(values.shape, [[17], []])[comm.rank :: comm.size]:
                            writer.put("u", values[box.slices], values.shape, box.start)


def fail_asynchronously():
    """The second step cannot meet its ratio, and the program finalises MPI with a pending step."""
    writer = insitu_sr.Writer("run.bp", comm=comm, asynchronous=True)
    write_step(writer)
    with writer.step():
        writer.put("v", BLOCK, SHAPE, START, ratio=1e6)
    try:
        write_step(writer)
    except ValueError as error:
        save_error(error)
    with writer.step(time=9):
        writer.put("u", BLOCK, SHAPE, START)
    MPI.Finalize()


def exit_without_close():
    write_step(insitu_sr.Writer("run.bp", comm=comm))


def reconstruct_runs(site_packages, *suffixes):
    """Restore boxes.bp and intervals.bp to each of `suffixes`, and save the number of points that this rank read."""
    sys.path.append(site_packages)  # The environment of the parallel ADIOS2 lacks the reader's dependencies.
    from insitu_sr.core.progress import ignore_progress
    from insitu_sr.parallel.communicator import initialize_communicator
    from insitu_sr.reader.variable import Variable
    from insitu_sr.workflows.reconstruct import ReconstructionRequest, reconstruct_file

    point_counts, read_box = [], Variable.read_box
    Variable.read_box = lambda *args: point_counts.append(args[2].size) or read_box(*args)
    request = ReconstructionRequest(model="spline")
    for name in "boxes", "intervals":
        for suffix in suffixes:
            paths = Path(f"{name}.bp"), Path(f"{name}.sr.{suffix}")
            reconstruct_file(*paths, request, False, ignore_progress, initialize_communicator())
    Path(f"points.{comm.rank}").write_text(str(sum(point_counts)))


if __name__ == "__main__":
    assert bindings.is_built_with_mpi == (sys.argv[1] == "parallel")
    globals()[sys.argv[2]](*sys.argv[3:])
