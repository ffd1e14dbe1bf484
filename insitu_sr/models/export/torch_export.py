"""Exported generators: `.pt2` for torch.export, and `.pt` for TorchScript.

Loading either can run code, so an export is loaded only when the user names it.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass
from torch.nn.utils import parametrize

from insitu_sr.core.filesystem import atomic_output
from insitu_sr.core.geometry import Box, Grid
from insitu_sr.models.base import ModelConfig, ScaledTensor, inference_context
from insitu_sr.models.denoising.denoiser import ALIGNMENT, load_denoiser
from insitu_sr.models.export import torchscript
from insitu_sr.models.export.traceable_modules import create_traceable_module
from insitu_sr.models.protocols import StepWindow
from insitu_sr.models.registry import DENOISER_CONFIG_NAME, EXPORT_SUFFIXES, get_denoiser_path
from insitu_sr.models.serialization import load_model
from insitu_sr.models.spline import SPLINE_RADIUS
from insitu_sr.models.torch_settings import isolate_torch_settings

_CONFIG_FILE_NAME = "insitu_sr.json"
_EXAMPLE_SHAPE = (21, 22, 23)  # The lengths differ, so that the tracer does not unify two of them.
_SHIPPED_DENOISERS = {path.stem: path for path in map(get_denoiser_path, (1, 2, 3))}


class _Traceable(NamedTuple):
    """A `module` with example `inputs`, the `dynamic_shapes` of those, and the `extra_files` of its export."""

    module: nn.Module
    inputs: tuple[Tensor, ...]
    dynamic_shapes: tuple[dict[int, Any], ...]
    extra_files: dict[str, str]


def export_model(model_path: Path, output_path: Path, force: bool) -> None:
    """Export the model file `model_path` to `output_path`, whose suffix selects the format. `force` overwrites it.

    If there is no such file, `model_path` may name a shipped denoiser, such as `denoiser-3d`.
    """
    if output_path.suffix.lower() not in EXPORT_SUFFIXES:
        raise ValueError(f"{output_path} must end in .pt2, for torch.export, or in .pt, for TorchScript")
    denoiser_path = None if model_path.exists() else _SHIPPED_DENOISERS.get(str(model_path))
    with atomic_output(output_path, force, denoiser_path or model_path) as temporary_path, torch.no_grad():
        module, inputs, dynamic_shapes, extra_files = (
            _prepare_denoiser(denoiser_path) if denoiser_path else _prepare_upscaler(model_path)
        )
        if output_path.suffix.lower() == ".pt":
            torchscript.save_module(module, inputs, temporary_path, extra_files)
            return
        program = torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes)
        _remove_guards(program)
        torch.export.save(program, temporary_path, extra_files=extra_files)


def _prepare_upscaler(path: Path) -> _Traceable:
    generator = load_model(path)[0]
    for layer in list(filter(parametrize.is_parametrized, generator.modules())):
        parametrize.remove_parametrizations(layer, "weight")
    ndim = len(generator.config.scale)
    return _Traceable(
        create_traceable_module(generator.requires_grad_(False)),
        (torch.ones(3, *_EXAMPLE_SHAPE[:ndim]),),
        (dict.fromkeys(range(1, ndim + 1), torch.export.Dim.DYNAMIC),),
        {_CONFIG_FILE_NAME: json.dumps(asdict(generator.config))},
    )


def _prepare_denoiser(path: Path) -> _Traceable:
    network = load_denoiser(path).requires_grad_(False)
    ndim = network.config.ndim
    steps = torch.ones(2, 4, *[ALIGNMENT * (3 + axis) for axis in range(ndim)])
    batch_size = torch.export.Dim("batch_size")
    lengths = {2 + axis: ALIGNMENT * torch.export.Dim(f"cell_count_{axis}") for axis in range(ndim)}
    extra_files = {DENOISER_CONFIG_NAME: json.dumps(asdict(network.config))}
    return _Traceable(network, (steps, torch.ones(2, 3)), ({0: batch_size} | lengths, {0: batch_size}), extra_files)


@isolate_torch_settings()
def load_export(path: Path, device: torch.device, config_name: str) -> tuple[nn.Module, dict[str, Any]]:
    """Return the module of the export at `path` on `device`, and the contents of its JSON file `config_name`."""
    extra_files = {config_name: ""}
    try:
        if path.suffix.lower() == ".pt":
            module = torchscript.load_module(path, device, extra_files)
        else:
            module = move_to_device_pass(torch.export.load(path, extra_files=extra_files), device).module()
        return module, json.loads(extra_files[config_name])
    except (RuntimeError, LookupError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is not a usable export from `insitu-sr export`: {error}") from None


def _remove_guards(program: torch.export.ExportedProgram) -> None:
    """Remove the checks that the input has the example's dtype, and that no axis shrinks to 1. Neither is needed."""
    program.example_inputs = None
    for node in [node for node in program.graph.nodes if "assert" in str(node.target)]:
        program.graph.erase_node(node)
    for symbol, limits in program.range_constraints.items():
        program.range_constraints[symbol] = type(limits)(1, limits.upper)


class ExportedUpscaler:
    """An export as an `Upscaler`. It ignores periodic axes and partial cells, so each tile includes a halo."""

    max_tile_cells = None
    receptive_radius = None
    supports_threads = False

    def __init__(self, path: Path, device: torch.device) -> None:
        self._module, config = load_export(path, device, _CONFIG_FILE_NAME)
        try:
            self._config = ModelConfig.from_dict(config)
        except LookupError as error:
            raise ValueError(f"{path} is not a usable export from `insitu-sr export`: it has no {error}") from None
        self._device = device
        self.name = self._config.arch
        self.scale = self._config.scale
        self.filter = self._config.filter

    def get_incompatibility(self, grid: Grid) -> str | None:
        """Return the reason why `grid` cannot be restored, or None if it can."""
        return self._config.get_incompatibility(grid)

    @inference_context()
    def restore_box(self, window: StepWindow, grid: Grid, points: Box) -> ScaledTensor:
        """Return the fine `points` of `grid` at the middle step of `window`."""
        cells = grid.add_halo(grid.get_cell_box(points), 2 * SPLINE_RADIUS)
        coarse = np.stack([grid.extract_cells(volume, cells) for volume in window])
        fine = self._module(torch.as_tensor(coarse, device=self._device))
        return ScaledTensor(fine[points.get_slices_in(grid.get_point_box(cells))])
