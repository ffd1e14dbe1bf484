"""A ParaView reader for insitu-sr runs. `insitu-sr paraview --path` prints the copy to load.

It runs in ParaView's Python, which may be as old as 3.9, and imports only NumPy and ParaView's own modules. A child
process, `insitu-sr paraview --serve`, reconstructs the values and sends them through a pipe.
"""

# mypy: disable-error-code="misc, untyped-decorator"
from __future__ import annotations

import json
import os
import subprocess
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from paraview.util.vtkAlgorithm import VTKPythonAlgorithmBase, smdomain, smhint, smproperty, smproxy
from vtkmodules import vtkCommonDataModel
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import vtkDataArraySelection, vtkOutputWindow, vtkPoints
from vtkmodules.vtkCommonExecutionModel import vtkAlgorithm, vtkStreamingDemandDrivenPipeline

SERVER_SETTINGS: dict[str, Any] = {"command": ["insitu-sr"], "environment": {}}
PROTOCOL_VERSION = 1

Pipeline = vtkStreamingDemandDrivenPipeline


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    process.communicate()


class Server:
    """The child process. It ends with this object, or when ParaView's end of the pipe closes."""

    def __init__(self) -> None:
        environment = {**os.environ, **SERVER_SETTINGS["environment"]}
        self._process = subprocess.Popen(
            [*SERVER_SETTINGS["command"], "paraview", "--serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={name: value for name, value in environment.items() if value is not None},
        )
        weakref.finalize(self, _stop_process, self._process)

    def send_request(self, command: str, **parameters: Any) -> tuple[dict[str, Any], list[Any]]:
        """Return the header and the arrays with which the server answers `command` and `parameters`."""
        requests: Any = self._process.stdin
        responses: Any = self._process.stdout
        requests.write(json.dumps({"version": PROTOCOL_VERSION, "command": command, **parameters}).encode() + b"\n")
        requests.flush()
        line = responses.readline()
        if not line:
            raise ConnectionError(f"the server exited with status {self._process.wait()}: see ParaView's terminal")
        header = json.loads(line)
        if "error" in header:
            raise ValueError(header["error"])
        arrays = [np.empty(shape, dtype) for dtype, shape in header["arrays"]]
        if any(responses.readinto(array) != array.nbytes for array in arrays):
            raise ConnectionError(f"the server exited with status {self._process.wait()} during a response")
        return header, arrays


@smproxy.reader(
    name="InsituSRReader",
    label="insitu-sr Reader",
    extensions="bp",
    file_description="insitu-sr runs",
    is_directory=True,
)
class InsituSRReader(VTKPythonAlgorithmBase):
    """Reads one grid of a run. Only the requested step, extent and variables are reconstructed."""

    def __init__(self) -> None:
        super().__init__(nInputPorts=0, nOutputPorts=1, outputType="vtkDataSet")
        self._server: Server | None = None
        self._options = {"path": "", "model": "", "is_coarse": False}
        self._region = [0, -1] * 3
        self._description: dict[str, Any] | None = None
        self._selection = vtkDataArraySelection()
        self._selection.AddObserver("ModifiedEvent", _make_modified_callback(self))

    def _set_option(self, name: str, value: Any) -> None:
        if self._options[name] != value:
            self._options[name] = value
            self._description = None
            self.Modified()

    @smproperty.stringvector(name="FileName", panel_visibility="never")
    @smdomain.filelist()
    @smhint.xml("<UseDirectoryName/>")
    def SetFileName(self, path: str | None) -> None:
        """The run's directory."""
        self._set_option("path", str(Path(path).absolute()) if path and path != "None" else "")

    @smproperty.intvector(name="Resolution", default_values=0)
    @smdomain.xml(
        '<EnumerationDomain name="enum"><Entry value="0" text="Full"/><Entry value="1" text="Coarse"/>'
        "</EnumerationDomain>"
    )
    def SetResolution(self, is_coarse: int) -> None:
        """Full reconstructs the written grid. Coarse shows the mean of each coarse cell, and needs no model."""
        self._set_option("is_coarse", bool(is_coarse))

    @smproperty.stringvector(name="Model", default_values="")
    def SetModel(self, model: str | None) -> None:
        """For a downsampled run: a model file, pretrained or spline. If it is empty, a model is fitted to the run."""
        self._set_option("model", model or "")

    @smproperty.intvector(name="Region", default_values=[0, -1, 0, -1, 0, -1])
    def SetRegion(self, x_first: int, x_last: int, y_first: int, y_last: int, z_first: int, z_last: int) -> None:
        """The first and the last point index along x, y and z. A negative index counts from the end."""
        self._region = [x_first, x_last, y_first, y_last, z_first, z_last]
        self.Modified()

    @smproperty.dataarrayselection(name="Variables")
    def GetVariableSelection(self) -> Any:
        """The variables to read, which must lie on one grid."""
        return self._selection

    @smproperty.doublevector(name="TimestepValues", information_only="1", si_class="vtkSITimeStepsProperty")
    def GetTimestepValues(self) -> list[float] | None:
        """The time of each step."""
        return self._description and self._description["times"]  # type: ignore[return-value]

    def _send_request(self, command: str, **parameters: Any) -> tuple[dict[str, Any], list[Any]]:
        self._server = self._server or Server()
        try:
            return self._server.send_request(command, **parameters)
        except OSError:  # The next update starts another server.
            self._server = None
            self._description = None
            raise

    def _describe_run(self) -> dict[str, Any]:
        if self._description is None:
            self._description = self._send_request("open", **self._options)[0]
            for index, grid in enumerate(self._description["grids"]):
                for name in grid["names"]:
                    self._selection.AddArray(name, index == 0)
        return self._description

    def _select_grid(self) -> tuple[int, dict[str, Any]]:
        """Return the index and the description of the first grid that has a selected variable."""
        grids = list(enumerate(self._describe_run()["grids"]))
        return next((entry for entry in grids if any(map(self._selection.ArrayIsEnabled, entry[1]["names"]))), grids[0])

    def _get_whole_extent(self) -> list[int]:
        counts = np.repeat(self._select_grid()[1]["point_counts"], 2)
        extent = np.where(np.less(self._region, 0), counts + self._region, self._region).clip(0, counts - 1)
        if (extent[::2] > extent[1::2]).any():
            raise ValueError(f"the Region {self._region} is empty on a grid of {counts[::2].tolist()} points")
        return [int(index) for index in extent]

    def ProcessRequest(self, request: Any, input_vectors: Any, output_vector: Any) -> int:
        """Report an expected error as a message, without a traceback."""
        try:
            return int(super().ProcessRequest(request, input_vectors, output_vector))
        except (OSError, ValueError) as error:
            vtkOutputWindow.GetInstance().DisplayErrorText(f"insitu-sr: {error}\n")
            return 0

    def RequestDataObject(self, request: Any, input_vectors: Any, output_vector: Any) -> int:
        class_name = "vtkImageData"
        if self._options["path"]:
            with suppress(OSError, ValueError):  # ParaView needs an output, and RequestInformation reports the error.
                class_name = self._select_grid()[1]["class"]
        output = vtkCommonDataModel.vtkDataObject.GetData(output_vector)
        if output is None or not output.IsA(class_name):
            information = output_vector.GetInformationObject(0)
            information.Set(vtkCommonDataModel.vtkDataObject.DATA_OBJECT(), getattr(vtkCommonDataModel, class_name)())
        return 1

    def RequestInformation(self, request: Any, input_vectors: Any, output_vector: Any) -> int:
        if not self._options["path"]:
            return 1
        times = self._describe_run()["times"]
        extent = self._get_whole_extent()
        information = output_vector.GetInformationObject(0)
        information.Set(Pipeline.TIME_STEPS(), times, len(times))
        information.Set(Pipeline.TIME_RANGE(), [times[0], times[-1]], 2)
        information.Set(Pipeline.WHOLE_EXTENT(), extent, 6)
        information.Set(vtkAlgorithm.CAN_PRODUCE_SUB_EXTENT(), 1)
        grid_index, grid = self._select_grid()
        if grid["class"] == "vtkImageData":  # Image filters take the geometry from the pipeline.
            geometry = self._send_request("geometry", grid_index=grid_index, step=0, extent=extent, has_points=False)[0]
            information.Set(vtkCommonDataModel.vtkDataObject.ORIGIN(), geometry["origin"], 3)
            information.Set(vtkCommonDataModel.vtkDataObject.SPACING(), geometry["spacing"], 3)
            information.Set(vtkCommonDataModel.vtkDataObject.DIRECTION(), geometry["direction"], 9)
        return 1

    def RequestData(self, request: Any, input_vectors: Any, output_vector: Any) -> int:
        information = output_vector.GetInformationObject(0)
        output = vtkCommonDataModel.vtkDataObject.GetData(output_vector)
        times = self._describe_run()["times"]
        time = (
            information.Get(Pipeline.UPDATE_TIME_STEP()) if information.Has(Pipeline.UPDATE_TIME_STEP()) else times[0]
        )
        step = max(int(np.searchsorted(times, time, "right")) - 1, 0)
        extent = list(information.Get(Pipeline.UPDATE_EXTENT()))
        output.SetExtent(extent)
        output.GetInformation().Set(output.DATA_TIME_STEP(), times[step])
        if np.greater(extent[::2], extent[1::2]).any():
            return 1
        grid_index, grid = self._select_grid()
        location = {"grid_index": grid_index, "step": step, "extent": extent}
        _set_geometry(output, *self._send_request("geometry", **location, has_points=output.IsA("vtkStructuredGrid")))
        all_names = [name for other in self._describe_run()["grids"] for name in other["names"]]
        for name in filter(self._selection.ArrayIsEnabled, all_names):
            if name in grid["names"]:
                _add_field(output, name, *self._send_request("field", **location, name=name))
            else:
                message = f"insitu-sr: {name!r} is on another grid: deselect {', '.join(grid['names'])} to see it\n"
                vtkOutputWindow.GetInstance().DisplayWarningText(message)
        return 1


def _make_modified_callback(reader: InsituSRReader) -> Any:
    """Return an observer that marks `reader` as modified, and does not keep it and its server alive."""
    reference = weakref.ref(reader)

    def mark_modified(*_: Any) -> None:
        target = reference()
        if target is not None:
            target.Modified()

    return mark_modified


def _set_geometry(output: Any, header: dict[str, Any], arrays: list[Any]) -> None:
    if output.IsA("vtkImageData"):
        output.SetOrigin(header["origin"])
        output.SetSpacing(header["spacing"])
        output.SetDirectionMatrix(header["direction"])
    elif output.IsA("vtkRectilinearGrid"):
        output.SetXCoordinates(numpy_to_vtk(arrays[0]))
        output.SetYCoordinates(numpy_to_vtk(arrays[1]))
        output.SetZCoordinates(numpy_to_vtk(arrays[2]))
    else:
        points = vtkPoints()
        points.SetData(numpy_to_vtk(arrays[0]))
        output.SetPoints(points)


def _add_field(output: Any, name: str, header: dict[str, Any], arrays: list[Any]) -> None:
    data = output.GetCellData() if header["on_cells"] else output.GetPointData()
    for values in arrays:
        array = numpy_to_vtk(values)
        array.SetName(name)
        data.AddArray(array)
        if data.GetScalars() is None and values.shape[1] == 1:
            data.SetActiveScalars(name)
