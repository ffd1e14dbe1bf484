"""Interpolates the coordinates of an axis to the points of another grid."""

import numpy as np

from insitu_sr.core.geometry import Array


def interpolate_coordinate(values: Array, indices: Array, max_magnitude: float = np.inf) -> Array:
    """Return the 1D coordinate `values` at the fractional `indices`, which may reach half a cell beyond its ends.

    An end cell that would exceed `max_magnitude`, as a latitude at a pole does, is compressed to end there.
    """
    padded = np.pad(values.astype(np.float64), 1, "reflect", reflect_type="odd")  # extrapolates linearly
    nodes = np.arange(2 * len(values) + 1) / 2 - 0.5  # the edges and centres of the cells
    node_values = np.interp(nodes, np.arange(len(padded)) - 1, padded)
    for edge, centre, inner_edge in (0, 1, 2), (-1, -2, -3):
        if abs(node_values[edge]) > max_magnitude >= abs(node_values[centre]):
            node_values[edge] = np.copysign(max_magnitude, node_values[edge])
            if node_values[centre] == node_values[edge]:
                node_values[centre] = (node_values[edge] + node_values[inner_edge]) / 2
    return np.asarray(np.interp(indices, nodes, node_values))
