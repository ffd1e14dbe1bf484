"""Times `downsample` beside torch on one core.

python benchmarks/downsample.py
"""

from functools import partial

import numpy as np
import torch
from timing import measure_medians, use_one_core
from torch.nn import functional

from insitu_sr import downsample
from insitu_sr.cli.terminal import print_table
from insitu_sr.core.geometry import Array, format_shape


def compare_with_torch(label: str, array: Array, scale: int) -> list[str]:
    """Return the table row for downsampling `array` by `scale`. `label` is appended to its name."""
    tensor = torch.from_numpy(array)[None, None]
    pool = functional.avg_pool3d if array.ndim == 3 else functional.avg_pool2d
    mode = "trilinear" if array.ndim == 3 else "bilinear"
    torch_functions = {
        "mean": partial(pool, tensor, scale),
        "trilinear": partial(functional.interpolate, tensor, [length // scale for length in array.shape], mode=mode),
    }
    row = [f"{format_shape(array.shape)} {array.dtype}{label}", str(scale)]
    for filter, torch_function in torch_functions.items():
        np.testing.assert_allclose(downsample(array, scale, filter), torch_function()[0, 0], atol=2e-5)
        seconds, torch_seconds = measure_medians(partial(downsample, array, scale, filter), torch_function)
        row += [f"{1e3 * seconds:.3f}", f"{1e3 * torch_seconds:.3f}", f"{torch_seconds / seconds:.1f}×"]
    return row


def main() -> None:
    use_one_core()
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    rows = [
        *(compare_with_torch("", rng.random((size,) * 3, np.float32), 4) for size in (64, 128, 256, 512)),
        compare_with_torch("", rng.random((256,) * 3), 4),
        compare_with_torch(", ghost cells", rng.random((260,) * 3, np.float32)[2:-2, 2:-2, 2:-2], 4),
        compare_with_torch(", Fortran order", rng.random((256,) * 3, np.float32).T, 4),
        compare_with_torch("", rng.random((250,) * 3, np.float32), 5),
        compare_with_torch("", rng.random((4096,) * 2, np.float32), 4),
    ]
    header = ["input", "scale", "mean, ms", "avg_pool, ms", "speedup", "trilinear, ms", "interpolate, ms", "speedup"]
    print_table([header, *rows])


if __name__ == "__main__":
    main()
