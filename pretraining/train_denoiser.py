"""Trains the denoiser for one number of axes on the shards of prepare_denoiser_data.py."""

import argparse
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from insitu_sr.models.denoising.denoiser import ALIGNMENT, Denoiser, DenoiserConfig, compute_conditions, save_denoiser

CONFIGS = {
    "cuda": {
        1: DenoiserConfig(1, (16, 24, 32), (2, 2, 2)),
        2: DenoiserConfig(2, (32, 64, 96), (4, 4, 4)),
        3: DenoiserConfig(3, (32, 64, 96), (3, 3, 3)),
    },
    "cpu": {
        1: DenoiserConfig(1, (16, 24, 32), (2, 2, 2)),
        2: DenoiserConfig(2, (16, 48, 64), (4, 2, 2)),
        3: DenoiserConfig(3, (16, 48, 64), (3, 3, 3)),
    },
}
LEARNING_RATES = {"cuda": 0.005, "cpu": 0.01}
BATCH_SHAPES = {
    "cuda": {1: (128, 1024), 2: (64, 96, 96), 3: (20, 40, 40, 40)},
    "cpu": {1: (32, 256), 2: (12, 48, 48), 3: (5, 24, 24, 24)},
}
CROP_MARGIN = 2  # Points this near to a cut through a clip do not count, since a tile group's real faces differ.
WARMUP_STEP_COUNT = 50
WEIGHT_DECAY = 0.02
SAVE_INTERVAL = 30  # in seconds


class Batch(NamedTuple):
    """The network's inputs, the factors from their unit to the RMS error, and the `errors` in that RMS error."""

    steps: Tensor
    conditions: Tensor
    output_factors: Tensor
    errors: Tensor
    loss_weights: Tensor


class CropSampler:
    """Holds the shards at `paths` on `device`, and draws batches of `batch_shape` with no host synchronisation."""

    def __init__(self, paths: list[Path], batch_shape: tuple[int, ...], device: str) -> None:
        shards = [load_file(path, device) for path in paths]
        self.decoded, self.errors, self.innovations, self.layouts, self.headers = (
            torch.cat([shard.pop(name) for shard in shards])
            for name in ("decoded", "errors", "innovations", "layouts", "headers")
        )
        self.batch_shape = batch_shape
        shapes = self.layouts[:, 2:]
        sizes = shapes.prod(1)
        self.offsets = sizes.cumsum(0) - sizes
        self.strides = sizes[:, None] // shapes.cumprod(1)

    def _sample_indices(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the indices of a transposed crop of each step in `rows`, and which are inside it and count."""
        batch_size, *crop_shape = self.batch_shape
        ndim = len(crop_shape)
        order = torch.rand(batch_size, ndim, device=rows.device).argsort(1)
        shapes = self.layouts[rows][:, 2:].gather(1, order)
        strides = self.strides[rows].gather(1, order)
        indices = self.offsets[rows].view(batch_size, *[1] * ndim)
        is_inside = is_counted = indices >= 0
        for axis, edge in enumerate(crop_shape):
            length = shapes[:, axis, None]
            start_count = (length - edge + ALIGNMENT - 1).clamp(min=0) // ALIGNMENT + 1
            # Aligned starts keep the phase of the wavelet.
            start = (torch.rand(batch_size, 1, device=rows.device) * start_count).long() * ALIGNMENT
            line = start + torch.arange(edge, device=rows.device)
            line_shape = (batch_size, *[edge if other == axis else 1 for other in range(ndim)])
            is_past_start = (line >= start + CROP_MARGIN) | (start == 0)
            is_before_stop = (line < start + edge - CROP_MARGIN) | (start + edge >= length)
            is_inside = is_inside & (line < length).view(line_shape)
            is_counted = is_counted & (is_past_start & is_before_stop).view(line_shape)
            indices = indices + (line.minimum(length - 1) * strides[:, axis, None]).view(line_shape)
        return indices, is_inside, is_counted

    def sample_batch(self) -> Batch:
        """Return a batch of randomly cropped, transposed and negated steps."""
        device = self.decoded.device
        column_shape = (self.batch_shape[0], *[1] * (len(self.batch_shape) - 1))
        rows = torch.randint(len(self.layouts), column_shape[:1], device=device)
        indices, is_inside, is_counted = self._sample_indices(rows)
        layouts = self.layouts[rows]
        headers = self.headers[rows]
        unit, conditions = compute_conditions(headers)
        output_factors = (unit / headers[:, 1]).view(column_shape)
        signs = 2.0 * torch.randint(2, column_shape, device=device) - 1
        neighbors = [indices - layouts[:, 0].view(column_shape), indices, indices + layouts[:, 1].view(column_shape)]
        factors = (signs / unit.view(column_shape)).expand_as(indices).masked_fill(~is_inside, torch.nan)
        triple = [self.decoded[neighbor] * factors for neighbor in neighbors]
        is_valid = triple[1].isfinite()
        has_innovation = torch.rand(column_shape, device=device) > 0.05  # Callers of an export may have none.
        innovation = self.innovations[indices] * (signs * has_innovation / output_factors) * is_valid
        steps = torch.stack([*triple, innovation], 1)
        return Batch(steps, conditions, output_factors, self.errors[indices] * signs, (is_valid & is_counted).float())


class Muon:
    """Momentum with orthogonalised updates. Unlike `torch.optim.Muon`, it can be captured in a CUDA graph."""

    def __init__(self, weights: list[Tensor], learning_rate: Tensor) -> None:
        self.weights = weights
        self.learning_rate = learning_rate
        self.matrices = [self._view_as_matrix(weight.detach()) for weight in weights]
        # Zero padding leaves the singular vectors unchanged, so one batch holds all matrices.
        shape = [max(matrix.shape[axis] for matrix in self.matrices) for axis in range(2)]
        self.momentum = weights[0].new_zeros(len(weights), *shape)

    @staticmethod
    def _view_as_matrix(weight: Tensor) -> Tensor:
        matrix = weight.flatten(1)
        return matrix if len(matrix) <= matrix.shape[1] else matrix.T

    @torch.no_grad()
    def update_weights(self) -> None:
        """Take one step along the weights' gradients."""
        gradients = torch.zeros_like(self.momentum)
        for gradient, weight, matrix in zip(gradients, self.weights, self.matrices, strict=True):
            assert weight.grad is not None
            gradient[: len(matrix), : matrix.shape[1]] = self._view_as_matrix(weight.grad)
        self.momentum.lerp_(gradients, 0.05)
        updates = functional.normalize(gradients.lerp(self.momentum, 0.95), dim=(1, 2))
        for _ in range(5):  # Newton-Schulz iterations
            gram = updates @ updates.mT
            updates = torch.baddbmm(
                updates, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), updates, beta=3.4445
            )
        decay = 1 - WEIGHT_DECAY * self.learning_rate
        for update, matrix in zip(updates * self.learning_rate, self.matrices, strict=True):
            matrix.mul_(decay).sub_(update[: len(matrix), : matrix.shape[1]])


def compute_loss(network: Denoiser, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the loss and the mean gain in dB of `network` on `batch`.

    The logarithm makes the loss track PSNR, and its offset limits the weight of quiet and easy crops.
    """
    with torch.autocast(batch.steps.device.type, torch.bfloat16, enabled=batch.steps.is_cuda):
        prediction = network(batch.steps, batch.conditions)
    weights = batch.loss_weights.flatten(1)
    before, after = (
        (errors.flatten(1).square() * weights).sum(1) / weights.sum(1).clamp(min=1)
        for errors in (batch.errors, batch.errors - prediction * batch.output_factors)
    )
    return (after + 0.3).log().mean(), 10 * ((before + 1e-3) / (after.detach() + 1e-3)).log10().mean()


def capture_graph(function: Callable[[], None]) -> Callable[[], None]:
    """Warm `function` up, and return a function that replays its CUDA kernels."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        function()
    return graph.replay


def train_network(
    network: Denoiser, sampler: CropSampler, deadline: float, peak_rate: float, output_path: Path
) -> None:
    """Train `network` until the monotonic time `deadline`. The learning rate falls linearly from `peak_rate` to 0."""
    device = sampler.decoded.device
    is_cuda = device.type == "cuda"
    matrix_rate, vector_rate, mean_gain = (torch.zeros((), device=device) for _ in range(3))
    matrices: list[Tensor] = [
        weight for weight in network.parameters() if weight.ndim > 1 and weight is not network.head.weight
    ]
    vectors = [weight for weight in network.parameters() if weight.ndim == 1 or weight is network.head.weight]
    muon = Muon(matrices, matrix_rate)
    adam = torch.optim.Adam(vectors, vector_rate, betas=(0.9, 0.99), fused=True, capturable=is_cuda)
    compiled_loss = torch.compile(compute_loss, dynamic=False) if is_cuda else compute_loss

    def run_step() -> None:
        network.zero_grad()
        loss, gain = compiled_loss(network, sampler.sample_batch())
        loss.backward()
        for weight in network.parameters():
            assert weight.grad is not None
            weight.grad.nan_to_num_(0, 0, 0)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        muon.update_weights()
        adam.step()
        mean_gain.lerp_(gain.nan_to_num(0), 0.002)

    replay_step = capture_graph(run_step) if is_cuda else run_step
    start_time = time.monotonic()
    duration = deadline - start_time
    next_save = 0.0
    gain = 0.0
    for step in itertools.count(0, 10):
        elapsed = time.monotonic() - start_time
        if elapsed >= min(next_save, duration):
            save_denoiser(network, output_path)
            print(f"{output_path.stem}: {elapsed:.0f} s, step {step}, gain {gain:.3f} dB", flush=True)
            next_save += SAVE_INTERVAL
        if elapsed >= duration:
            return
        matrix_rate.fill_(peak_rate * min((step + 10) / WARMUP_STEP_COUNT, 1 - elapsed / duration))
        vector_rate.copy_(matrix_rate / 5)
        for _ in range(10):
            replay_step()
        gain = mean_gain.item()  # This waits for the device, so that `elapsed` counts finished steps.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--ndim", type=int, choices=(1, 2, 3), required=True)
    parser.add_argument("--duration", type=float, default=400, help="seconds of training")
    parser.add_argument("--device", choices=BATCH_SHAPES, default="cuda")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high")
    network = Denoiser(CONFIGS[options.device][options.ndim])
    paths = sorted(options.data_directory.glob(f"{options.ndim}d-*.safetensors"))
    sampler = CropSampler(paths, BATCH_SHAPES[options.device][options.ndim], options.device)
    torch.cuda.empty_cache()
    print(f"{len(paths)} shards, {len(sampler.layouts)} steps, {len(sampler.decoded)} points", flush=True)
    deadline = time.monotonic() + options.duration
    train_network(
        network.to(options.device).train(), sampler, deadline, LEARNING_RATES[options.device], options.output_path
    )


if __name__ == "__main__":
    main()
