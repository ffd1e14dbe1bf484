"""OW-SLR as in section 3 of the paper, with no computation shared between queries."""

import itertools

import torch

M = 6


def compute_first_layer(model, features, positions, size):
    """Return the first layer [queries, hidden] from features [channels, *cells] and positions [queries, axes]."""
    ndim, cell_counts = positions.shape[1], features.shape[1:]

    def reshape_along_axis(values, axis):
        return values.reshape(len(values), *(-1 if a == axis else 1 for a in range(ndim)))

    # Equations 3 to 6: M points a cell apart on each axis, around the query, each taking its nearest feature.
    point_offsets = torch.arange(M) - (M - 1) / 2
    nearest = [
        (positions[:, a, None] + point_offsets + 0.5).floor().long().clamp(0, cell_counts[a] - 1) for a in range(ndim)
    ]
    region = features.movedim(0, -1)[tuple(reshape_along_axis(index, axis) for axis, index in enumerate(nearest))]

    # Equation 7: the weighted sum of the corner windows, which shrink from M - 1 to M / 2.
    for weights, width in zip(model.corner_weights, range(M - 1, M // 2 - 1, -1), strict=True):
        region = sum(
            weights[(slice(None), 0, *corner)] * region[(slice(None), *(slice(c, c + width) for c in corner))]
            for corner in itertools.product((0, 1), repeat=ndim)
        )

    # The three entries left on each axis lie half a cell before, and a half and one and a half after,
    # the last cell centre before the query. The window of two is the pair that brackets the query.
    pair_start = (positions - positions.floor() >= 0.5).long()
    pairs = [reshape_along_axis(pair_start[:, axis, None] + torch.arange(2), axis) for axis in range(ndim)]
    window = region[(reshape_along_axis(torch.arange(len(region))[:, None], 0), *pairs)]

    offset = positions - (positions + 0.5).floor()
    inputs = torch.cat([window.flatten(1), 2 * offset, size.expand_as(offset)], 1)
    weight = torch.cat([model.final_window.weight.movedim(1, -1).flatten(1), model.coordinates.weight], 1)
    return torch.nn.functional.linear(inputs, weight, model.coordinates.bias)
