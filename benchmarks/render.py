"""Times one 512² frame of a 128³ volume, from several cameras.

python benchmarks/render.py
"""

from functools import partial

import torch
from timing import measure_medians

from insitu_sr.analysis.raycast import Camera, TransferFunction, cast_rays


def main() -> None:
    volume = torch.rand(128, 128, 128)
    cameras = [Camera(), Camera(0, 0), Camera(45, 35), Camera(zoom=2)]
    frames = [partial(cast_rays, volume, (1, 1, 1), camera, TransferFunction(), 512) for camera in cameras]
    for camera, seconds in zip(cameras, measure_medians(*frames, round_count=5), strict=True):
        print(f"{camera}: {seconds:.2f} s")


if __name__ == "__main__":
    main()
