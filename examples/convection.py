"""Hot plumes rising in a box: Boussinesq convection with artificial compressibility, under MPI.

    mpiexec -n 2 python convection.py run.bp

The grid is split into slabs along x, which exchange one layer of ghost cells. x and y are periodic,
and z has a wall at each end. The only lines that concern insitu-sr are in `main`.
"""

import argparse
from pathlib import Path

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

import insitu_sr

type Field = NDArray[np.float32]

# In units of one cell and one time step.
SOUND_SPEED = 0.45
DIFFUSIVITY = 0.012
SMOOTHING = 0.12  # extra diffusion for each unit of squared speed, which keeps the scheme stable
RISE_SPEED = 0.2  # of fluid at temperature 1 that rises through the whole box
INTERIOR = (slice(1, -1),) * 3


def get_neighbours(field: Field, axis: int, offset: int) -> Field:
    """Return the interior of `field`, shifted by `offset` cells along `axis`."""
    return field[
        tuple(slice(1 + offset * (a == axis), n - 1 + offset * (a == axis)) for a, n in enumerate(field.shape))
    ]


class Convection:
    """A staggered grid: velocity component a lives on each cell's lower face along axis a."""

    def __init__(self, comm: MPI.Intracomm, size: int) -> None:
        self.comm = comm
        self.shape = (size, 2 * size // 3, 2 * size // 3)
        first, last = (size * rank // comm.size for rank in (comm.rank, comm.rank + 1))
        self.start = (first, 0, 0)
        self.state = np.zeros((5, last - first + 2, self.shape[1] + 2, self.shape[2] + 2), np.float32)
        self.velocity = self.state[:3]
        self.pressure = self.state[3]
        self.temperature = self.state[4]
        self.gravity = RISE_SPEED**2 / self.shape[2]

        x, y, z = (index + 0.5 for index in np.ogrid[first:last, : self.shape[1], : self.shape[2]])
        for position in np.random.default_rng(1).random((10, 3)):  # warm bubbles below, and cold ones above
            dx, dy = ((c - p * n + n / 2) % n - n / 2 for c, p, n in zip((x, y), position, self.shape, strict=False))
            distance = np.sqrt(dx**2 + dy**2 + (z - (0.15 + 0.7 * position[2]) * self.shape[2]) ** 2)
            self.temperature[INTERIOR] += np.sign(0.5 - position[2]) * (1 - np.tanh((distance - size / 9) / 1.5)) / 2

    def exchange_ghost_cells(self, fields: Field) -> None:
        """Fill the ghost cells of `fields`: from the neighbouring ranks in x, periodically in y, and mirrored in z."""
        for source, target, direction in ((-2, 0, 1), (1, -1, -1)):
            layer = np.ascontiguousarray(fields[:, source])
            destination_rank, source_rank = ((self.comm.rank + d) % self.comm.size for d in (direction, -direction))
            self.comm.Sendrecv_replace(layer, dest=destination_rank, source=source_rank)
            fields[:, target] = layer
        fields[:, :, 0], fields[:, :, -1] = fields[:, :, -2], fields[:, :, 1]
        fields[..., 0], fields[..., -1] = fields[..., 1], fields[..., -2]
        self.velocity[2][..., 1] = self.velocity[2][..., -1] = 0  # nothing crosses the walls

    def transport_field(self, field: Field, flow: list[Field]) -> None:
        """Advect `field` with the velocity `flow` and diffuse it, in one Lax-Wendroff step with extra smoothing."""
        centre = field[INTERIOR]
        change = np.zeros_like(centre)
        for axis, speed in enumerate(flow):
            ahead = get_neighbours(field, axis, 1) - centre
            behind = centre - get_neighbours(field, axis, -1)
            change += (DIFFUSIVITY + (0.5 + SMOOTHING) * speed**2) * (ahead - behind) - speed * (ahead + behind) / 2
        centre += change

    def advance_step(self) -> None:
        """Advance the solution by one time step."""
        self.exchange_ghost_cells(self.state)
        flow = [(u[INTERIOR] + get_neighbours(u, axis, 1)) / 2 for axis, u in enumerate(self.velocity)]
        for field in (*self.velocity, self.temperature):
            self.transport_field(field, flow)
        for axis, u in enumerate(self.velocity):
            u[INTERIOR] -= self.pressure[INTERIOR] - get_neighbours(self.pressure, axis, -1)
        self.velocity[2][INTERIOR] += self.gravity * self.temperature[INTERIOR]
        self.exchange_ghost_cells(self.velocity)
        divergence = sum(get_neighbours(u, axis, 1) - u[INTERIOR] for axis, u in enumerate(self.velocity))
        self.pressure[INTERIOR] -= SOUND_SPEED**2 * divergence


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--size", type=int, default=96, help="cells along x")
    parser.add_argument("--steps", type=int, default=48, help="steps to write")
    parser.add_argument("--truth", type=Path, help="also save every step in full to this .npy file, to compare")
    args = parser.parse_args()

    comm = MPI.COMM_WORLD
    solver = Convection(comm, args.size)
    stride = max(args.size // 5, 1)
    truth = []
    with insitu_sr.Writer(args.run, comm=comm, periodic=(0, 1)) as writer:  # With no quality option, psnr=40.
        for step in range(1, args.steps + 1):
            for _ in range(stride):
                solver.advance_step()
            with writer.step(time=step * stride):
                writer.put("temperature", solver.temperature[INTERIOR], shape=solver.shape, start=solver.start)
            if args.truth and (slabs := comm.gather(solver.temperature[INTERIOR])):
                truth.append(np.concatenate(slabs))
    if truth:
        np.save(args.truth, truth)


if __name__ == "__main__":
    main()
