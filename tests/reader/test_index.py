"""The index gives what a scan of the data files gives, at a cost that does not grow with the number of blocks."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from operator_helpers import configure_operator, write_with_adios2
from run_helpers import corrupt_file, read_run, write_run
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr import _core
from insitu_sr.adios.bp_reader import BpReader
from insitu_sr.core.geometry import Box
from insitu_sr.storage import frames, session_index
from insitu_sr.storage.discovery import open_run
from insitu_sr.storage.integrity import list_checks
from insitu_sr.storage.session_index import IndexedEntry
from insitu_sr.storage.step_index import read_session
from insitu_sr.storage.stored_run import LostStepError, StoredRun

INDEX_FILES = _core.STEP_INDEX_FILE_NAME, _core.BLOCK_INDEX_FILE_NAME
SHAPE = 128, 192
BLOCKS = [*Box((0, 0), (64, 192)).iter_tiles((64, 64)), *Box((64, 0), SHAPE).iter_tiles((8, 4))]
SUMMARY_PROPERTIES = [name for name, value in vars(_core.StepSummary).items() if isinstance(value, property)]


def write_mixed_run(path, steps=range(4), seed=0, **options):
    """Write large, small and constant blocks. Step 2 has only small variables, and so has no entry in the index."""
    with insitu_sr.Writer(path, attrs={"code": "test"}, **{"psnr": 70, "keyframe_interval": 2} | options) as writer:
        for step in steps:
            values = np.random.default_rng([seed, step]).random(SHAPE, "f4")
            values[96:] = 0.5
            values[120:] = 1e6
            with writer.step(time=step):
                writer.put("energy", float(step))
                writer.put("labels", np.arange(500) ** 3)
                for box in BLOCKS if step != 2 else ():
                    writer.put("u", values[box.slices], SHAPE, box.start, attrs={"units": "K"})


def describe_run(path):
    """Return all that the storage layer reports about the run at `path`."""
    run = StoredRun.open(Path(path))
    description = [run.times.tobytes(), run.attrs, run.lost_steps]
    for variable in run.variables.values():
        description += [variable.name, variable.attrs, variable.grid, variable.get_stored_bytes()]
        for step in sorted(set(range(len(variable))) - set(variable.lost_steps)):
            summary = variable.get_summary(step)
            properties = {name: getattr(summary, name) for name in SUMMARY_PROPERTIES}
            errors = properties.pop("field_errors")
            if variable.name == "labels":  # Its records repeat, and only the index omits their sizes.
                del properties["section_sizes"]
            description += [properties, {field: [f"{rms:.8g}" for rms in errors[field]] for field in errors}]
            description.append({box: record.checksum for box, record in variable.read_records(step).items()})
    return description


def delete_index(path):
    for name in INDEX_FILES:
        for file in Path(path).rglob(name):
            file.unlink()


def describe_scanned_run(path):
    shutil.copytree(path, "scanned.bp", dirs_exist_ok=True)
    delete_index("scanned.bp")
    return describe_run("scanned.bp")


def find_problems(path):
    return [problem for check in list_checks(Path(path)) for problem in check()]


def list_indexed_steps(path):
    return [entry.step for entry in read_session(Path(path)).entries["u"] if isinstance(entry, IndexedEntry)]


@pytest.fixture(scope="module")
def intact_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("index") / "run.bp"
    write_mixed_run(path)
    assert StoredRun.open(path).lost_steps == []
    return path, describe_run(path)


@pytest.fixture
def expected(intact_run):
    """Copy the run to run.bp, and return its description."""
    shutil.copytree(intact_run[0], "run.bp")
    return intact_run[1]


@pytest.fixture
def read_sizes(monkeypatch):
    """The size of each read of a data file or of the block index, and of each packet header that is parsed."""
    sizes = []
    read_range, scan_packets = frames.read_range, frames.scan_packets

    def count_range(path, offset, size):
        sizes.append(size)
        return read_range(path, offset, size)

    def count_packets(*arguments):
        for packet in scan_packets(*arguments):
            sizes.append(packet.offset - packet.header_offset)
            yield packet

    monkeypatch.setattr(frames, "read_range", count_range)
    monkeypatch.setattr(session_index, "read_range", count_range)
    monkeypatch.setattr(session_index, "scan_packets", count_packets)
    return sizes


@pytest.mark.parametrize(
    "options",
    [{}, {"psnr": 0}, {"psnr": None, "max_error": 0.01, "engine_parameters": {"StripeSize": "4096"}}],
    ids=["psnr", "downsampled", "padded"],
)
def test_index_agrees_with_scan_in_each_session(options):
    write_mixed_run("run.bp", **options)
    write_mixed_run("run.bp", range(3, 5), seed=1, mode="a", **options)
    assert (list_indexed_steps("run.bp"), list_indexed_steps("run.bp/append.1")) == ([0, 1, 3], [0, 1])
    assert describe_run("run.bp") == describe_scanned_run("run.bp")
    assert find_problems("run.bp") == []


def test_summary_has_global_ranges(expected):
    summary = StoredRun.open(Path("run.bp")).variables["u"].get_summary(0)
    values = np.random.default_rng([0, 0]).random(SHAPE, "f4")[:96]
    assert summary.block_count == len(BLOCKS)
    assert summary.valid_ranges == {0: (values.min(), 1e6)}
    assert summary.generator_ranges == {0: (values.min(), values.max())}


@pytest.mark.parametrize("file_name", INDEX_FILES)
@pytest.mark.parametrize("fraction", [0, 0.5, 0.99])
@pytest.mark.parametrize("corruption", ["flip", "truncate"])
def test_corrupt_index_loses_nothing(expected, file_name, fraction, corruption):
    path = Path("run.bp", file_name)
    if corruption == "flip":
        corrupt_file(path, fraction)
    else:
        path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction) + 1])
    assert describe_run("run.bp") == expected
    (problem,) = find_problems("run.bp")
    assert "the index of session 0 is corrupt" in problem


@pytest.mark.parametrize(("steps", "seed"), [(range(2), 0), (range(6), 0), (range(4), 1)], ids=["old", "new", "other"])
def test_stale_index_is_not_trusted(expected, steps, seed):
    write_mixed_run("other.bp", steps, seed)
    for name in INDEX_FILES:
        shutil.copy(Path("other.bp", name), "run.bp")
    assert describe_run("run.bp") == expected


@pytest.mark.parametrize("fraction", [0.2, 0.5, 0.99])
def test_truncated_data_gives_same_steps_as_scan(expected, fraction):
    data = Path("run.bp/data.0")
    data.write_bytes(data.read_bytes()[: int(data.stat().st_size * fraction)])
    assert describe_run("run.bp") == describe_scanned_run("run.bp")
    run = StoredRun.open(Path("run.bp"))
    assert run.known_lost_steps == run.lost_steps != []


@pytest.mark.parametrize("has_index", [True, False])
def test_corruption_loses_only_its_block(expected, has_index):
    intact_values = read_run("run.bp")
    packet = next(packet for packet in frames.scan_packets(Path("run.bp/data.0")) if packet.name == "u")
    corrupt_file("run.bp/data.0", (packet.offset + 500) / Path("run.bp/data.0").stat().st_size)
    if not has_index:
        delete_index("run.bp")
    with insitu_sr.open("run.bp", "spline") as run:
        variable = run.stored.variables["u"]
        lost = [(step, box) for step in range(3) for box in BLOCKS[:5] if variable.is_lost(step, box)]
        assert lost == [(0, BLOCKS[0]), (1, BLOCKS[0])]
        assert run.lost_steps == [0, 1]
        np.testing.assert_array_equal(run["u"][1, 64:], intact_values[1, 64:])
        with pytest.raises(LostStepError, match="step 1 of 'u'"):
            run["u"][1, 0, 0]
    (problem,) = find_problems("run.bp")
    assert "'u' is corrupt at step 0 of session 0" in problem


def test_corrupt_packet_headers_lose_no_indexed_step_and_are_found(expected):
    data = Path("run.bp/data.0")
    contents = data.read_bytes()
    for packet in [packet for packet in frames.scan_packets(data) if packet.session_step == 0]:
        corrupt_file(data, (packet.header_offset + 3.5) / len(contents))
        assert find_problems("run.bp")
        assert describe_run("run.bp") == expected
        data.write_bytes(contents)


def test_replaced_run_is_an_error(expected):
    variable = StoredRun.open(Path("run.bp")).variables["u"]
    write_mixed_run("run.bp", seed=1, mode="w")
    with pytest.raises(OSError, match="replaced since it was opened"):
        variable.read_records(0)


def test_cost_does_not_grow_with_blocks(read_sizes, run_cli):
    costs = []
    for edge in 20, 64:
        shape = 8 * edge, 8 * edge
        values = np.zeros(shape, "f4")
        values[:32, :32] = generate_waves(1, (32, 32))[0]
        with insitu_sr.Writer("run.bp", mode="w") as writer:
            for _ in range(2):
                with writer.step():
                    for box in Box.from_shape(shape).iter_tiles((8, 8)):
                        writer.put("u", values[box.slices], shape, box.start)
        read_sizes.clear()
        with insitu_sr.open("run.bp", "spline") as run:
            assert len(read_sizes) == 2  # These give the last step's fingerprint.
            assert run["u"][1, 100, 100] == 0
            assert run.stored.variables["u"].find_blocks(1, Box((100, 100), (101, 101))) == [Box((96, 96), (104, 104))]
        point_cost = len(read_sizes), sum(read_sizes)
        read_sizes.clear()
        summary = json.loads(run_cli("info run.bp --json"))
        assert (summary["is_verified"], summary["variables"]["u"]["psnr"]) == (False, 40)
        costs.append((*point_cost, len(read_sizes), sum(read_sizes)))
    assert (np.divide(costs[1], costs[0]) < 2).all(), costs


@pytest.mark.parametrize("edge", [16, 96, 192])
def test_index_adds_at_most_one_percent(edge):
    write_run("run.bp", np.random.default_rng(0).random((3, edge, edge), "f4"), psnr=60)
    index_bytes = sum(path.stat().st_size for name in INDEX_FILES for path in Path("run.bp").glob(name))
    assert index_bytes <= Path("run.bp/data.0").stat().st_size / 100
    assert bool(index_bytes) == (edge > 96)


def test_constant_blocks_take_few_bytes():
    with insitu_sr.Writer("run.bp") as writer, writer.step():
        for box in Box.from_shape((160, 160)).iter_tiles((8, 8)):
            writer.put("u", np.ones(box.shape, "f4"), (160, 160), box.start)
    assert sum(Path("run.bp", name).stat().st_size for name in ("data.0", *INDEX_FILES)) < 400 * 5
    assert (read_run("run.bp") == 1).all()


def test_point_of_plugin_file_reads_only_its_block(monkeypatch):
    configure_operator()
    series = generate_waves(2, (64, 64))
    write_with_adios2("out.bp", series, [[16, 32, 48]] * 2)
    variable = open_run(Path("out.bp")).variables["u"]
    points, read_payload = [], BpReader.read_payload
    monkeypatch.setattr(BpReader, "read_payload", lambda *args: points.append(args[2:]) or read_payload(*args))
    assert list(variable.read_records(1, Box((20, 40), (21, 41)))) == [Box((16, 32), (32, 48))]
    assert points == [(1, (16, 32))]


def test_index_of_several_ranks_agrees_with_scan(run_mpi, read_sizes):
    run_mpi(3, "write_many_blocks")
    assert list_indexed_steps("run.bp") == [0, 1, 2]
    run = StoredRun.open(Path("run.bp"))
    assert (run.times.tolist(), run.variables["labels"].lost_steps) == ([0, 1, 2, 3], [])
    variable = run.variables["u"]
    read_sizes.clear()
    assert list(variable.read_records(2, Box((1, 95, 0), (2, 96, 1)))) == [Box((1, 88, 0), (2, 96, 8))]
    assert sum(read_sizes) < variable.get_stored_bytes() / 3
    expected = describe_scanned_run("run.bp")
    assert describe_run("run.bp") == expected
    assert find_problems("run.bp") == []
    metadata = Path("run.bp/md.idx")
    contents = metadata.read_bytes()
    metadata.write_bytes(contents[:-16] + bytes(16))
    assert describe_run("run.bp") == expected
    metadata.unlink()
    assert describe_run("run.bp") == expected
