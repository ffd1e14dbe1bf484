"""Runs in pvpython: opens each entry of a JSON object, and writes what ParaView read as JSON.

usage: pvpython paraview_probe.py PLUGIN REQUESTS.json RESULTS.json
"""

import inspect
import json
import sys
from pathlib import Path

from paraview import simple
from vtkmodules.util.numpy_support import vtk_to_numpy


def get_arrays(data):
    return {data.GetArrayName(i): vtk_to_numpy(data.GetArray(i)).tolist() for i in range(data.GetNumberOfArrays())}


def read_source(request, sources):
    path = str(Path(request["path"]).absolute())  # The Xdmf3 reader finds no heavy data beside a bare file name.
    if (
        request.get("reuses_reader") and request["reader"] in sources
    ):  # Each new plugin reader starts a server, which is slow.
        source = sources[request["reader"]]
        source.FileName = path
    else:
        source = getattr(simple, request["reader"])(**{request.get("path_property", "FileName"): path})
    sources[request["reader"]] = source
    for name, value in request.get("properties", {}).items():
        setattr(source, name, value)
    source.UpdatePipelineInformation()
    source.UpdatePipeline(request["time"])
    grid = source.GetClientSideObject().GetOutputDataObject(0)
    if grid.IsA("vtkCompositeDataSet"):
        grid = grid.NewIterator().GetCurrentDataObject()
    times = source.GetProperty("TimestepValues")
    return {
        "class": grid.GetClassName(),
        "times": [] if times is None else [times.SMProperty.GetElement(i) for i in range(len(times))],
        "points": [grid.GetPoint(index) for index in range(grid.GetNumberOfPoints())],
        "point_arrays": get_arrays(grid.GetPointData()),
        "cell_arrays": get_arrays(grid.GetCellData()),
    }


if __name__ == "__main__":
    plugin_path, requests_path, results_path = sys.argv[1:]
    # ParaView 5.11.0 loads no Python plugin without this function, which Python 3.11 removed.
    inspect.getargspec = inspect.getfullargspec
    simple.LoadPlugin(plugin_path, ns=vars(simple))
    requests = json.loads(Path(requests_path).read_text())
    sources = {}
    results = {name: read_source(request, sources) for name, request in requests.items()}
    Path(results_path).write_text(json.dumps(results))
