"""Two series of physics that the generator was not pretrained on.

python benchmarks/unseen.py DIRECTORY
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import fft

from insitu_sr.core.geometry import Array


def simulate_two_streams(
    point_count: int = 512, velocity_count: int = 384, step_count: int = 64, dt: float = 0.1
) -> Iterator[Array]:
    """Yield a plasma's two-stream instability: the Vlasov–Poisson equations with weak collisions, at time step `dt`.

    Each of the `step_count` steps is the phase-space density `f`, with shape [`velocity_count`, `point_count`].
    """
    rng = np.random.default_rng(0)
    x = np.linspace(0, 20 * np.pi, point_count, endpoint=False)
    v = np.linspace(-8, 8, velocity_count, endpoint=False)[:, None]
    k = 2 * np.pi * fft.rfftfreq(point_count, x[1])
    eta = 2 * np.pi * fft.rfftfreq(velocity_count, 16 / velocity_count)[:, None]
    perturbation = sum(0.01 * np.cos(k[mode] * x + rng.uniform(0, 7)) for mode in range(1, 6))
    f = (np.exp(-((v - 2.4) ** 2) / 2) + np.exp(-((v + 2.4) ** 2) / 2)) / np.sqrt(8 * np.pi) * (1 + perturbation)
    for step in range(-100, 5 * step_count):
        f = fft.irfft(fft.rfft(f) * np.exp(-1j * k * v * dt))
        electric_field = fft.irfft(np.append(0, fft.rfft(f.sum(0) * 16 / velocity_count)[1:] / (1j * k[1:])))
        f = fft.irfft(fft.rfft(f, axis=0) * np.exp((-1j * eta * electric_field - 1e-4 * eta**2) * dt), axis=0)
        if step >= 0 and step % 5 == 0:
            yield f


def simulate_superfluid(size: int = 80, step_count: int = 40, dt: float = 0.04) -> Iterator[Array]:
    """Yield a Bose–Einstein condensate with a vortex tangle: the Gross–Pitaevskii equation, at time step `dt`.

    Each of the `step_count` steps is the density on `size`³ points.
    """
    rng = np.random.default_rng(0)
    k = np.ix_(*[2 * np.pi * fft.fftfreq(size, 0.5)] * 3)
    k2 = k[0] ** 2 + k[1] ** 2 + k[2] ** 2
    psi = fft.ifftn((rng.normal(size=k2.shape) + 1j * rng.normal(size=k2.shape)) * np.exp(-k2 / 0.12))
    psi = (psi / np.abs(psi)).astype(np.complex64)
    for step in range(-100, 8 * step_count):
        complex_dt = dt * (1 if step < -50 else 0.01 + 1j)  # The first steps relax it in imaginary time.
        spectrum = fft.fftn(psi * np.exp(-complex_dt * (np.abs(psi) ** 2 - 1)))
        psi = fft.ifftn(spectrum * np.exp(-complex_dt * k2 / 2).astype(psi.dtype))
        if step >= 0 and step % 8 == 0:
            yield np.abs(psi) ** 2


if __name__ == "__main__":
    for name, steps in ("two_streams", simulate_two_streams()), ("superfluid", simulate_superfluid()):
        np.save(Path(sys.argv[1], f"{name}.npy"), np.array(list(steps), np.float32))
