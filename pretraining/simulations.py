"""The physics that the generator is pretrained on. Each solver yields an endless sequence of named fields."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from space import Space, step_runge_kutta
from torch import Tensor

type Frames = Iterator[dict[str, Tensor]]


class Penalty(NamedTuple):
    """Relaxation at `rate` [*grid] towards `target` [velocity and scalar, *grid], which models solids and inlets."""

    rate: Tensor
    target: Tensor


def simulate_incompressible(
    space: Space, velocity: Tensor, scalar: Tensor, buoyancy: float, spin_up_steps: int, penalty: Penalty | None = None
) -> Frames:
    """Yield pseudo-spectral Boussinesq flow on `space` from `velocity` and `scalar`, after `spin_up_steps`.

    `buoyancy` acts along the first axis. With neither it nor `penalty`, the largest scales are forced.
    """
    k = space.wavevector
    k2 = space.squared_wavenumber
    axis_pairs = list(itertools.combinations(range(space.ndim), 2))
    dealiasing_mask = k2 < (2 * math.pi / 3) ** 2
    inverse_k2 = torch.where(k2 > 0, 1 / k2, 0)
    viscosity_range_2d = (0.02, 0.15) if penalty else (0.002, 0.1)
    viscosity = space.draw_log_uniform(*((0.015, 0.3) if space.ndim == 3 else viscosity_range_2d))
    diffusion = torch.tensor([*[viscosity] * space.ndim, viscosity * space.draw_log_uniform(0.4, 2)])
    damping = diffusion.view(-1, *[1] * space.ndim) * k2 + 0.2 * (k2 / 4.4) ** 8
    forcing_mask = k2 < (space.draw_log_uniform(1.5, 4) * 2 * math.pi / space.size) ** 2
    forcing = forcing_mask * (0 if buoyancy or penalty else 0.5 / space.size)

    def project_solenoidal(vector: Tensor) -> Tensor:
        return vector - k * (k * vector).sum(0) * inverse_k2

    def compute_curl(state: Tensor) -> Tensor:
        return space.to_field(torch.stack([1j * (k[a] * state[b] - k[b] * state[a]) for a, b in axis_pairs]))

    def compute_rate(state: Tensor) -> Tensor:
        fields = space.to_field(state)
        force = torch.zeros(space.ndim, *space.shape)
        for (a, b), vorticity in zip(axis_pairs, compute_curl(state), strict=True):
            force[a] += fields[b] * vorticity
            force[b] -= fields[a] * vorticity
        force[0] += buoyancy * fields[-1]
        advection = -(1j * k * space.to_spectrum(fields[:-1] * fields[-1])).sum(0, keepdim=True)
        if penalty:
            relaxation = penalty.rate * (penalty.target - fields)
            force += relaxation[:-1]
            advection += space.to_spectrum(relaxation[-1:])
        return torch.cat([project_solenoidal(space.to_spectrum(force)), advection]) * dealiasing_mask + forcing * state

    scalar_spectrum = space.to_spectrum(scalar - scalar.mean())
    state = torch.cat([project_solenoidal(space.to_spectrum(velocity)), scalar_spectrum[None]]) * dealiasing_mask
    for step in itertools.count(1 - spin_up_steps):
        fields = space.to_field(state)
        dt = 0.75 / fields[:-1].abs().sum(0).max().clamp(min=1).double()
        if space.is_frame(step, 6):
            vorticity = compute_curl(state)
            yield {
                "velocity": fields[0],
                "speed": fields[:-1].square().sum(0).sqrt(),
                "vorticity": vorticity[0],
                "swirl": vorticity.square().sum(0).sqrt(),
                "scalar": fields[-1],
            }
        state = step_runge_kutta(state, compute_rate, dt) * torch.exp(-damping * dt)


def simulate_turbulence(space: Space) -> Frames:
    """Yield forced turbulence with a passive scalar, on `space`."""
    eddy_size = space.draw_log_uniform(0.3, 0.8) * space.size ** (1 if space.ndim == 3 else 0.9)
    velocity = space.draw_noise(eddy_size, space.ndim)
    scalar = space.draw_noise(eddy_size)
    return simulate_incompressible(space, velocity, scalar, buoyancy=0, spin_up_steps=160 if space.ndim == 3 else 800)


def simulate_convection(space: Space) -> Frames:
    """Yield Rayleigh–Taylor plumes from perturbed layers, on `space`."""
    height = torch.sin(2 * math.pi * space.position[0] / space.size * round(space.draw_log_uniform(1, 2.5)))
    layers = torch.tanh((height + 0.1 * space.draw_noise(space.draw_log_uniform(10, 40))) * space.size / 15)
    velocity = 0.02 * space.draw_noise(space.draw_log_uniform(8, 30), space.ndim)
    return simulate_incompressible(space, velocity, layers, buoyancy=0.05, spin_up_steps=110)


def simulate_shocks(space: Space) -> Frames:
    """Yield blast waves in an inhomogeneous gas on `space`: Euler's equations, by MUSCL and Rusanov's flux.

    `u` is the conserved state, and `w` the primitive one: density, velocity and pressure.
    """
    gamma = 1.4
    wavelength = space.draw_log_uniform(0.2, 0.7) * space.size
    contrast = space.draw_log_uniform(0.2, 1)
    density = torch.exp(contrast * torch.tanh(space.draw_log_uniform(0.5, 20) * space.draw_noise(wavelength)))
    pressure = 1 + space.draw_log_uniform(0.5, 20) * torch.sigmoid(20 * (space.draw_noise(wavelength) - 1.8))
    velocity = space.draw_log_uniform(0.1, 1) * space.draw_noise(wavelength, space.ndim)

    def to_conserved(w: Tensor) -> Tensor:
        return torch.cat([w[:1], w[0] * w[1:-1], w[-1:] / (gamma - 1) + w[0] * w[1:-1].square().sum(0) / 2])

    def to_primitive(u: Tensor) -> Tensor:
        mass = u[:1].clamp(min=1e-3)
        internal_energy = u[-1:] - u[1:-1].square().sum(0) / (2 * mass)
        return torch.cat([mass, u[1:-1] / mass, ((gamma - 1) * internal_energy).clamp(min=1e-3)])

    def compute_sound_speed(w: Tensor) -> Tensor:
        return (gamma * w[-1] / w[0]).sqrt()

    def compute_rate(u: Tensor) -> Tensor:
        w = to_primitive(u)
        rate = torch.zeros_like(u)
        for component, axis in enumerate(space.axes, 1):
            backward = w - w.roll(1, axis)
            forward = w.roll(-1, axis) - w
            half_slope = (backward * forward).relu() / (backward + forward).where(backward * forward > 0, 1)  # van Leer
            left = w + half_slope
            right = (w - half_slope).roll(-1, axis)
            max_speed = torch.maximum(
                left[component].abs() + compute_sound_speed(left), right[component].abs() + compute_sound_speed(right)
            )
            left_flux = to_conserved(left) * (left[component] + max_speed)
            flux = left_flux + to_conserved(right) * (right[component] - max_speed)
            flux[component] += left[-1] + right[-1]
            flux[-1] += left[-1] * left[component] + right[-1] * right[component]
            rate += (flux.roll(1, axis) - flux) / 2
        return rate

    state = to_conserved(torch.cat([density[None], velocity, pressure[None]]))
    for step in itertools.count(-space.size // 3):
        w = to_primitive(state)
        if space.is_frame(step, 3):
            yield {"density": w[0], "velocity": w[1], "pressure": w[-1], "temperature": w[-1] / w[0]}
        dt = 1.2 / (w[1:-1].abs().sum(0) + space.ndim * compute_sound_speed(w)).max().double()
        state = step_runge_kutta(state, compute_rate, dt)


def simulate_waves(space: Space) -> Frames:
    """Yield pulses that scatter in a heterogeneous medium, on `space`."""
    contrast = space.draw_log_uniform(0.005, 0.12)
    wave_speed = 0.4 + contrast * torch.tanh(4 * space.draw_noise(space.draw_log_uniform(20, 90)))
    envelope = torch.sigmoid(4 * (space.draw_noise(space.draw_log_uniform(40, 120)) - 1.5))
    current = envelope * space.draw_noise(space.draw_log_uniform(12, 60))
    previous = current
    for step in itertools.count(-30):
        previous, current = current, 2 * current - previous + wave_speed**2 * space.compute_laplacian(current)
        if space.is_frame(step, 2):
            yield {"displacement": current}


def simulate_gray_scott(space: Space) -> Frames:
    """Yield the Gray–Scott reaction–diffusion system, on `space`."""
    feed_rate = space.draw_log_uniform(0.02, 0.05)
    diffusion = space.draw_log_uniform(0.25, 2)
    kill_rate = math.sqrt(feed_rate) / 2 - feed_rate + space.draw_log_uniform(0.0005, 0.003) - 0.002
    seeds = torch.sigmoid(10 * (space.draw_noise(space.draw_log_uniform(15, 40)) - 0.8))
    substrate = 1 - seeds / 2
    product = seeds / 4
    for step in itertools.count(-150):
        reaction = substrate * product * product
        substrate = space.diffuse_field(substrate + 2 * (feed_rate * (1 - substrate) - reaction), 2 * diffusion)
        product = space.diffuse_field(product + 2 * (reaction - (feed_rate + kill_rate) * product), diffusion)
        if space.is_frame(step, 6):
            yield {"substrate": substrate, "product": product}


def simulate_fronts(space: Space) -> Frames:
    """Yield a bistable reaction that spreads through a heterogeneous medium, on `space`."""
    diffusion = space.draw_log_uniform(0.15, 1.5)
    bias = 0.2 + 0.1 * space.draw_noise(space.draw_log_uniform(10, 50))
    phase = torch.tanh(5 * (space.draw_noise(space.draw_log_uniform(30, 70)) - 0.8))
    for step in itertools.count(-20):
        phase = space.diffuse_field(phase + 0.25 * (phase + bias) * (1 - phase * phase), 0.25 * diffusion)
        if space.is_frame(step, 3):
            yield {"phase": phase, "reaction": 1 - phase * phase}


class Simulation(NamedTuple):
    simulate: Callable[[Space], Frames]
    run_count: int


# The keys seed the runs, and the keys and field names order the files, so renaming one changes the weights.
SIMULATIONS = {
    "turbulence": Simulation(simulate_turbulence, 7),
    "convection": Simulation(simulate_convection, 4),
    "shocks": Simulation(simulate_shocks, 3),
    "waves": Simulation(simulate_waves, 6),
    "gray_scott": Simulation(simulate_gray_scott, 4),
    "fronts": Simulation(simulate_fronts, 4),
}
