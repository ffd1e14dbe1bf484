"""The ParaView plugin's server, and real ParaView on the plugin and on the VTKHDF and XDMF outputs."""

import io
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from run_helpers import DOWNSAMPLED, REPOSITORY_ROOT
from viewer_runs import SHAPES, WEIGHTS, assert_positions_match, get_time, write_position_run

import insitu_sr
from insitu_sr.core.attributes import ON_CELLS
from insitu_sr.reader.reconstructor import Reconstructor
from insitu_sr.workflows.paraview_server import PROTOCOL_VERSION, serve_requests

OPEN_REQUEST = {"command": "open", "path": "run.bp", "model": "spline", "is_coarse": False}
XDMF_READERS = {"XDMFReader": "FileNames", "Xdmf3ReaderS": "FileName"}  # with the property that takes the path


def send_requests(*requests):
    """Return the header and the arrays of the response to each of `requests`."""
    lines = "".join(json.dumps({"version": PROTOCOL_VERSION} | request) + "\n" for request in requests)
    serve_requests(io.BytesIO(lines.encode()), stream := io.BytesIO())
    stream.seek(0)
    responses = []
    for header in map(json.loads, stream):
        arrays = [np.empty(shape, dtype) for dtype, shape in header["arrays"]]
        assert all(stream.readinto(array) == array.nbytes for array in arrays)
        responses.append((header, arrays))
    return responses


def test_server_reconstructs_only_requested_step_and_extent(monkeypatch):
    write_position_run("run.bp", SHAPES["3d"], 3, False, scale=4, **DOWNSAMPLED)
    with insitu_sr.open("run.bp", "spline") as run:
        expected = run["u"][1, 6:9, 4:6, 1:4]
    requests = []
    reconstruct_box = Reconstructor.reconstruct_box

    def record_request(self, step, box, *arguments):
        requests.append((self.variable.name, step, box.start, box.stop))
        return reconstruct_box(self, step, box, *arguments)

    monkeypatch.setattr(Reconstructor, "reconstruct_box", record_request)
    field_request = {"command": "field", "grid_index": 0, "step": 1, "extent": [1, 3, 4, 5, 6, 8], "name": "u"}
    (description, _), (_, (values,)) = send_requests(OPEN_REQUEST, field_request)
    assert description["times"] == list(map(get_time, range(3)))
    np.testing.assert_array_equal(values.ravel(), expected.ravel())
    assert requests == [("u", 1, (6, 4, 1), (9, 6, 4))]


def test_server_answers_errors_and_continues():
    write_position_run("run.bp", SHAPES["2d"], 1, True)
    responses = send_requests(OPEN_REQUEST | {"path": "absent.bp"}, OPEN_REQUEST | {"version": 0}, OPEN_REQUEST)
    assert "absent.bp" in responses[0][0]["error"]
    assert "insitu-sr paraview --path" in responses[1][0]["error"]
    assert responses[2][0]["grids"][0]["class"] == "vtkRectilinearGrid"


def write_mixed_run(path):
    """Write a rotated image with cell data, a variable that skips a step, and a variable on a second grid."""
    with insitu_sr.Writer(path, max_error=0, attrs={"direction": [0, -1, 0, 1, 0, 0, 0, 0, 1]}) as writer:
        for step in range(2):
            with writer.step(time=step):
                writer.put("cells", np.full((11, 15, 19), step + 1.0), attrs={ON_CELLS: 1})
                writer.put("points", np.ones(SHAPES["3d"], np.int16))
                writer.put("surface", np.ones((14, 14)))
                if step:
                    writer.put("late", np.ones(SHAPES["3d"]))


def run_paraview(plugin_path, requests):
    """Return, by name, what one pvpython process reads for each of `requests`, and its messages."""
    Path("requests.json").write_text(json.dumps(requests))
    probe_path = REPOSITORY_ROOT / "tests/support/paraview_probe.py"
    process = subprocess.run(
        [Path(os.environ["PARAVIEW_ENV"], "bin/pvpython"), probe_path, plugin_path, "requests.json", "results.json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=180,
    )
    assert process.returncode == 0, process.stdout
    results = json.loads(Path("results.json").read_text())
    for result in results.values():
        result["points"] = np.array(result["points"])
        result["point_arrays"] = {name: np.array(values) for name, values in result["point_arrays"].items()}
    return results, process.stdout


def get_paraview_version():
    (package_path,) = Path(os.environ["PARAVIEW_ENV"], "conda-meta").glob("paraview-[0-9]*.json")
    return tuple(map(int, json.loads(package_path.read_text())["version"].split(".")[:2]))


@pytest.mark.heavy
def test_paraview_opens_runs_and_outputs(run_cli):
    """All cases share one pvpython process, since it is slow to start."""
    assert "PARAVIEW_ENV" in os.environ, "`make test-all` installs the ParaView that this test needs"
    requests = {}
    expectations = {}
    for label, shape in SHAPES.items():
        for step_count in 1, 3:
            for is_stretched in False, True:
                stem = f"{label}_{step_count}_{is_stretched}"
                write_position_run(f"{stem}.bp", shape, step_count, is_stretched)
                run_cli(f"reconstruct {stem}.bp -o {stem}.vtkhdf")
                run_cli(f"reconstruct {stem}.bp -o {stem}.xdmf")
                sources = {"plugin": {"path": f"{stem}.bp", "reader": "insitusrReader", "reuses_reader": True}}
                for reader, path_property in XDMF_READERS.items():
                    sources[reader] = {"path": f"{stem}.xdmf", "reader": reader, "path_property": path_property}
                # ParaView 5.11 does not read VTKHDF's steps, and aborts on 2D images, even those of vtkHDFWriter.
                if get_paraview_version() >= (5, 12) or (step_count == 1 and (is_stretched or label == "3d")):
                    sources["vtkhdf"] = {"path": f"{stem}.vtkhdf", "reader": "VTKHDFReader"}
                for name, source in sources.items():
                    requests[f"{stem} {name}"] = source | {"time": get_time(step_count // 2)}
                    expectations[f"{stem} {name}"] = shape, step_count
    write_position_run("coarse.bp", (14, 16, 20), 2, True, scale=4, exact=True)
    write_mixed_run("mixed.bp")
    plugin = {"reader": "insitusrReader", "time": get_time(0)}
    requests |= {
        "region": plugin | {"path": "3d_3_False.bp", "properties": {"Region": [2, 5, 3, -2, 7, 7], "Variables": ["u"]}},
        "coarse": plugin | {"path": "coarse.bp", "properties": {"Resolution": "Coarse"}},
        "mixed": plugin | {"path": "mixed.bp", "time": 0},
        "surface": plugin | {"path": "mixed.bp", "properties": {"Variables": ["surface"]}},
        "absent": plugin | {"path": "absent.bp"},
    }
    results, messages = run_paraview(run_cli("paraview --path").strip(), requests)

    for name, (shape, step_count) in expectations.items():
        result = results[name]
        print(name)  # It identifies the case in a failure's report.
        assert_positions_match(result["points"], result["point_arrays"], shape, step_count // 2)
        if step_count > 1:
            assert result["times"] == list(map(get_time, range(step_count)))
    assert results["3d_1_False plugin"]["class"] == "vtkImageData"
    for name, point_count in ("region", 4 * 12 * 1), ("coarse", 4 * 4 * 5):
        points = results[name]["points"]
        assert len(points) == point_count
        np.testing.assert_allclose(results[name]["point_arrays"]["u"], points @ WEIGHTS + get_time(0), atol=1e-4)
    assert list(results["region"]["point_arrays"]) == ["u"]
    assert results["mixed"]["points"][-1].tolist() == [-15, 19, 11]
    assert list(results["mixed"]["point_arrays"]) == ["points"]
    assert results["mixed"]["cell_arrays"] == {"cells": [1] * (11 * 15 * 19)}
    assert len(results["surface"]["point_arrays"]["surface"]) == 14 * 14
    assert "insitu-sr: " in messages
    assert "Traceback" not in messages
