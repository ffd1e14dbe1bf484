"""The solvers that only the denoiser is pretrained on, and the schedule of all that it uses."""

import math

import torch
from simulations import SIMULATIONS, Frames, Penalty, simulate_incompressible
from space import Space
from torch import Tensor


def _create_obstacles(space: Space) -> Tensor:
    """Return the solid fraction of a few round or square obstacles in the first half of the first axis."""
    solid = torch.zeros(space.shape)
    for _ in range(round(space.draw_log_uniform(1, 5))):
        center = [space.draw_log_uniform(0.2, 0.45), *[space.draw_log_uniform(0.2, 0.8) for _ in range(space.ndim - 1)]]
        offsets = space.position - space.size * torch.tensor(center).view(-1, *[1] * space.ndim)
        axis_count = 2 if space.draw_log_uniform(1, 4) < 2 else space.ndim  # Two axes give a cylinder in 3D.
        distance = torch.linalg.vector_norm(offsets[:axis_count], 2 if space.draw_log_uniform(1, 8) < 4 else 8, dim=0)
        solid = solid.maximum(torch.sigmoid(2.5 * (space.draw_log_uniform(4, 8 if space.ndim == 3 else 18) - distance)))
    return solid


def simulate_wake(space: Space) -> Frames:
    """Yield flow on `space` from an inlet past heated obstacles, between walls in half of the runs."""
    obstacles = _create_obstacles(space)
    walls = torch.sigmoid(2.5 * (3 - (space.position[1] - 8).abs())) * (space.draw_log_uniform(1, 4) < 2)
    inlet = 0.3 * torch.exp(-((space.position[0] / space.size - 0.07) / 0.03).square())
    target = torch.zeros(space.ndim + 1, *space.shape)
    target[0] = 0.6 * inlet / (inlet + 10 * (obstacles + walls) + 1e-6)
    target[-1] = obstacles / (obstacles + inlet + walls + 1e-6)
    velocity = 0.1 * space.draw_noise(30, space.ndim)
    velocity[0] += 0.6
    penalty = Penalty(1.5 * obstacles.maximum(walls).maximum(inlet), target)
    return simulate_incompressible(space, velocity, obstacles, 0, 250 if space.ndim == 3 else 700, penalty)


def simulate_plumes(space: Space) -> Frames:
    """Yield buoyant plumes on `space` from heated obstacles in a closed box with cold walls."""
    obstacles = _create_obstacles(space)
    walls = torch.sigmoid(2.5 * (3 - (space.position - 6).abs().amin(0)))
    target = torch.zeros(space.ndim + 1, *space.shape)
    target[-1] = obstacles / (obstacles + walls + 1e-6)
    penalty = Penalty(1.5 * obstacles.maximum(walls), target)
    velocity = 0.02 * space.draw_noise(30, space.ndim)
    spin_up_steps = round(space.draw_log_uniform(120, 250 if space.ndim == 3 else 700))
    return simulate_incompressible(
        space, velocity, obstacles, space.draw_log_uniform(0.02, 0.08), spin_up_steps, penalty
    )


def simulate_weather(space: Space) -> Frames:
    """Yield intermittent power-law fields on `space` that drift and decorrelate over static terrain."""
    wavenumber = space.squared_wavenumber.sqrt().clamp(min=4 * math.pi / space.size)
    amplitude = wavenumber ** -(space.ndim / 2 + space.draw_log_uniform(0.3, 2.5)) * torch.exp(
        -space.draw_log_uniform(0.01, 1) * space.squared_wavenumber
    )
    autocorrelation = torch.exp(-space.draw_log_uniform(0.01, 3) * wavenumber ** space.draw_log_uniform(0.5, 1.5))
    drift = torch.exp(-1j * space.draw_log_uniform(0.01, 1) * space.wavevector[0])

    def sample_spectrum() -> Tensor:
        return space.to_spectrum(space.draw_white_noise()) * amplitude

    terrain = space.to_field(sample_spectrum() * wavenumber**0.5)
    land = torch.sigmoid(space.draw_log_uniform(2, 50) * (space.draw_noise(space.size / 3) + terrain / terrain.std()))
    terrain = land * (terrain / terrain.std() + space.draw_log_uniform(0.1, 2)) * space.draw_log_uniform(0.2, 3)
    intermittency = space.draw_log_uniform(0.2, 1)
    state = sample_spectrum()
    while True:
        state = autocorrelation * drift * state + (1 - autocorrelation.square()).sqrt() * sample_spectrum()
        field = space.to_field(state)
        field = (field - field.mean()) / field.std()
        yield {
            "pressure": field,
            "humidity": field * torch.exp(intermittency * field.roll(space.size // 2, -1)),
            "temperature": terrain + field * (0.2 + land),
        }


_SHARED_RUN_COUNTS = {"turbulence": 5, "convection": 3, "shocks": 4, "waves": 1, "gray_scott": 1, "fronts": 1}
# Each solver is listed as often as it is run in one cycle.
SCHEDULE = [
    *(SIMULATIONS[name].simulate for name, count in _SHARED_RUN_COUNTS.items() for _ in range(count)),
    *[simulate_wake, simulate_plumes, simulate_weather] * 3,
]
