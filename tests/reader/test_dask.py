"""A run as a Dask array: its chunks, its pickles, and a local cluster."""

import os
import pickle
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import xarray
from run_helpers import read_run, write_downsampled, write_run
from synthetic_data import generate_fronts, generate_waves

import insitu_sr
from insitu_sr import xarray_backend
from insitu_sr.reader import chunking, run, upscaler_loading
from insitu_sr.reader.chunking import ChunkGrid
from insitu_sr.storage import cache


def test_chunks_follow_keyframes_blocks_and_tile_groups(monkeypatch):
    monkeypatch.setattr(chunking, "TARGET_CHUNK_BYTES", 1 << 20)
    write_run("run.bp", np.tile(generate_waves(7, (100, 128)), (7, 8)), [[512], []], keyframe_interval=3)
    with xarray.open_dataset("run.bp", engine="insitu_sr", model="spline", chunks={}) as dataset:
        assert dataset.u.chunks == ((3, 3, 1), (512, 188), (512, 512))
        np.testing.assert_allclose(dataset.u.mean("time"), read_run("run.bp").mean(0), atol=1e-6)


@pytest.mark.parametrize(
    ("step_boundaries", "axis_boundaries", "expected"),
    [
        (range(0, 65, 32), range(0, 4097, 64), (32, 64, 64, 64)),
        (range(2), range(0, 513, 64), (1, 128, 256, 256)),
        (range(101), range(0, 17, 8), (32, 16, 16, 16)),
        (range(0, 65, 32), range(0, 513, 256), (4, 256, 256, 256)),
        (range(0, 65, 32), range(0, 1025, 1024), (1, 256, 512, 512)),
    ],
    ids=["tile groups", "one step", "small steps", "large blocks", "huge block"],
)
def test_chunks_have_a_moderate_size(step_boundaries, axis_boundaries, expected):
    lengths = ChunkGrid(tuple(step_boundaries), (tuple(axis_boundaries),) * 3).get_chunk_lengths(4)
    assert tuple(map(max, lengths)) == expected
    assert list(map(sum, lengths)) == [step_boundaries[-1], *[axis_boundaries[-1]] * 3]


def test_unpickled_tasks_share_one_open_run_and_never_fit(monkeypatch):
    write_downsampled("run.bp", generate_fronts())
    dataset = xarray.open_dataset("run.bp", engine="insitu_sr", model="pretrained")
    pickled = pickle.dumps(dataset.u), pickle.dumps(insitu_sr.open("run.bp", "pretrained")["u"])
    expected = dataset.u[:3].values
    assert not np.array_equal(expected, read_run("run.bp")[:3])
    opened_paths, open_run = [], run.open_run
    monkeypatch.setattr(run, "open_run", lambda *args: opened_paths.append(args[0]) or open_run(*args))
    monkeypatch.setattr(upscaler_loading, "_load_upscalers", lambda *_: pytest.fail("the fit was repeated"))
    pickle.dumps(pickle.loads(pickled[0]))  # As a scheduler does.
    assert not opened_paths
    for step in range(3):
        np.testing.assert_array_equal(pickle.loads(pickled[0])[step], expected[step])
    assert len(opened_paths) == 1
    np.testing.assert_array_equal(pickle.loads(pickled[1])[:3], expected)


@pytest.mark.heavy
def test_cluster_computes_serial_mean_and_survives_a_killed_worker(cache_directory, monkeypatch):
    from distributed import Client, LocalCluster

    from insitu_sr.training.recipes import compact

    monkeypatch.setattr(compact, "ITERATIONS_PER_SAMPLE", 1)

    def kill_first_caller(values, marker_path):
        try:
            Path(marker_path).touch(exist_ok=False)
        except FileExistsError:
            return values
        os.kill(os.getpid(), signal.SIGKILL)

    def get_worker_state():
        return xarray_backend._unpickle_run.cache_info().misses, cache.CACHE.max_bytes

    write_downsampled("run.bp", generate_fronts()[np.arange(100) % 8])
    expected = read_run("run.bp", None).mean(0)
    array = xarray.open_dataset("run.bp", engine="insitu_sr", chunks={}).u
    assert array.chunks[0] == (32, 32, 32, 4)
    pickle.dumps(array)
    shutil.rmtree(cache_directory)
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GiB", **loopback) as cluster,
        Client(cluster) as client,
    ):
        np.testing.assert_allclose(array.mean("time").compute(), expected, atol=1e-5)
        assert max(client.run(get_worker_state).values()) == (1, 1 << 29)  # Opened runs, and the cache's limit.
        marker_path = Path("killed").absolute()
        fragile = array.data.map_blocks(kill_first_caller, str(marker_path), meta=array.data._meta)
        np.testing.assert_allclose(fragile.mean(0).compute(), expected, atol=1e-5)
        assert marker_path.exists()
    assert not cache_directory.exists(), "a worker fitted the generator again"
