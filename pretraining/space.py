"""A periodic box with unit spacing, and the operators that the solvers share."""

import math
from collections.abc import Callable

import torch
from torch import Tensor


class Space:
    """A grid with `ndim` axes of `size` points. Fields are [..., *grid]. `seed` determines a solver's parameters.

    A solver yields `frame_rate` times as many frames as by default, but at most one for each time step.
    """

    def __init__(self, ndim: int, size: int, seed: int, frame_rate: int = 1) -> None:
        self._frame_rate = frame_rate
        self.ndim = ndim
        self.size = size
        self.shape = (size,) * ndim
        self.axes = tuple(range(-ndim, 0))
        self._rng = torch.Generator(torch.get_default_device()).manual_seed(seed)
        frequencies = [*[torch.fft.fftfreq(size)] * (ndim - 1), torch.fft.rfftfreq(size)]
        self.wavevector = 2 * math.pi * torch.stack(torch.meshgrid(frequencies, indexing="ij"))
        self.squared_wavenumber = self.wavevector.square().sum(0)
        self.position = torch.stack(torch.meshgrid([torch.arange(size)] * ndim, indexing="ij"))

    def is_frame(self, step: int, default_interval: int) -> bool:
        """Return whether a solver that by default yields once in `default_interval` time steps yields at `step`."""
        return step >= 0 and step % max(default_interval // self._frame_rate, 1) == 0

    def to_spectrum(self, field: Tensor) -> Tensor:
        """Return the Fourier transform of `field`."""
        spectrum: Tensor = torch.fft.rfftn(field, dim=self.axes)
        return spectrum

    def to_field(self, spectrum: Tensor) -> Tensor:
        """Return the inverse Fourier transform of `spectrum`."""
        field: Tensor = torch.fft.irfftn(spectrum, self.shape, self.axes)
        return field

    def draw_log_uniform(self, minimum: float, maximum: float) -> float:
        """Return a log-uniform random number from `minimum` to `maximum`."""
        return minimum * math.pow(maximum / minimum, torch.rand((), generator=self._rng).item())

    def draw_white_noise(self, *component_shape: int) -> Tensor:
        """Return independent standard normal values [*`component_shape`, *grid]."""
        return torch.randn(*component_shape, *self.shape, generator=self._rng)

    def draw_noise(self, wavelength: float, *component_shape: int) -> Tensor:
        """Return band-pass noise [*`component_shape`, *grid] around `wavelength`, with mean 0 and variance 1."""
        white_noise = self.draw_white_noise(*component_shape)
        relative_k2 = self.squared_wavenumber * (wavelength / (2 * math.pi)) ** 2
        field = self.to_field(self.to_spectrum(white_noise) * relative_k2 * torch.exp(-relative_k2))
        return field / field.std(self.axes, keepdim=True)

    def compute_laplacian(self, field: Tensor) -> Tensor:
        """Return the second-order finite-difference Laplacian of `field`."""
        return sum((field.roll(1, axis) + field.roll(-1, axis) for axis in self.axes), -2 * self.ndim * field)

    def diffuse_field(self, field: Tensor, amount: float) -> Tensor:
        """Return `field` after diffusion, where `amount` is the diffusivity times the duration."""
        return self.to_field(self.to_spectrum(field) * torch.exp(-amount * self.squared_wavenumber))


def step_runge_kutta(state: Tensor, compute_rate: Callable[[Tensor], Tensor], dt: Tensor) -> Tensor:
    """Advance `state`, whose derivative is `compute_rate`, by `dt` with Shu and Osher's third-order TVD scheme."""
    first_stage = state + dt * compute_rate(state)
    second_stage = 0.75 * state + 0.25 * (first_stage + dt * compute_rate(first_stage))
    return state / 3 + 2 / 3 * (second_stage + dt * compute_rate(second_stage))
