"""Times OW-SLR at the paper's size on a 320² image: our form beside the reference implementation, then `upscale`.

python benchmarks/ow_slr_speed.py

The time does not depend on the weights, so they are untrained.
"""

import runpy
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from protocol import print_row
from timing import measure_medians, measure_seconds, run_command

from insitu_sr.core.progress import ignore_progress
from insitu_sr.formats.images import RasterImage, write_image
from insitu_sr.models.base import ModelConfig
from insitu_sr.models.continuous_base import CPU_QUERY_CHUNK
from insitu_sr.models.layers import to_channels_last
from insitu_sr.models.ow_slr import OwSlr
from insitu_sr.models.serialization import save_model
from insitu_sr.training.degradation import compute_cell_centres
from insitu_sr.workflows.upscale_image import upscale_image

SIZE = 320
FACTORS = (2, 2.4, 3, 3.9, 4.5, 5)
REFERENCE_PATH = Path(__file__).parent.parent / "tests/support/reference_ow_slr.py"


@torch.inference_mode()
def compare_with_reference(model: OwSlr) -> None:
    """Print the time of the window rounds and the first layer of `model`, and that of the reference implementation."""
    compute_reference_layer = runpy.run_path(str(REFERENCE_PATH))["compute_first_layer"]
    features = to_channels_last(torch.randn(1, 64, SIZE, SIZE))
    cell_size = torch.tensor([0.25, 0.25])
    axis_positions = torch.from_numpy(compute_cell_centres(4 * SIZE, SIZE)).float()
    positions = torch.cartesian_prod(axis_positions, axis_positions)

    def run_model() -> None:
        terms = model.compute_cell_terms(features).movedim(1, -1).contiguous()
        for chunk in positions[None].split(CPU_QUERY_CHUNK, 1):
            model.compute_first_layer(terms, (chunk + 0.5).floor().long(), chunk, cell_size)

    def run_reference(chunk_size: int) -> None:
        for chunk in positions.split(chunk_size):
            compute_reference_layer(model, features[0], chunk, cell_size)

    (seconds,) = measure_medians(run_model, round_count=3)
    reference_seconds = min(measure_seconds(partial(run_reference, size)) for size in (1024, CPU_QUERY_CHUNK))
    print(
        f"window rounds and first layer at ×4: {seconds:.2f} s, reference {reference_seconds:.2f} s, "
        f"{reference_seconds / seconds:.1f}× faster"
    )


def main() -> None:
    model = OwSlr(ModelConfig("ow-slr", (4, 4), "bicubic"))
    compare_with_reference(model)
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        input_path = Path(directory, "in.png")
        output_path = Path(directory, "out.png")
        save_model(model, {}, model_path)
        channels = np.random.default_rng(0).random((1, SIZE, SIZE), np.float32)
        write_image(input_path, RasterImage(channels, np.dtype(np.uint8)))
        print_row("factor", *FACTORS)
        calls = [
            partial(upscale_image, input_path, output_path, str(model_path), factor, "cpu", True, ignore_progress)
            for factor in FACTORS
        ]
        print_row("file to file, s", *(f"{measure_seconds(call):.1f}" for call in calls))
        arguments = ["upscale", input_path, "--model", model_path, "-o", output_path, "--force"]
        commands = [partial(run_command, *arguments, "--scale", factor) for factor in FACTORS]
        print_row("complete command, s", *(f"{measure_seconds(command):.1f}" for command in commands))


if __name__ == "__main__":
    main()
