"""Runs whose values encode their own positions, so that a viewer's geometry can be checked against its arrays."""

import numpy as np

import insitu_sr
from insitu_sr.core.attributes import AXIS_POSITIONS

WEIGHTS = np.array([1, 10, 100])  # of x, y and z
SHAPES = {"2d": (16, 20), "3d": (12, 16, 20)}


def make_coordinates(shape, is_stretched):
    """Return the positions on each axis of `shape`, which ends with x."""
    ramps = [np.linspace(0, 1, length) ** (1 + is_stretched) for length in shape]
    return [origin + (origin + 1) * ramp for origin, ramp in zip((3, 2, 1)[-len(shape) :], ramps, strict=True)]


def get_time(step):
    return 2 + step / 4


def write_position_run(path, shape, step_count, is_stretched, **options):
    """Write `u`, which is the position times WEIGHTS plus the time, and `position` and `leading`, its components."""
    coordinates = make_coordinates(shape, is_stretched)
    components = np.meshgrid(*coordinates, indexing="ij")[::-1]
    if is_stretched:
        attrs = {f"{AXIS_POSITIONS}{axis}": positions for axis, positions in enumerate(coordinates)}
    else:
        attrs = {"origin": [c[0] for c in coordinates], "spacing": [c[1] - c[0] for c in coordinates]}
    with insitu_sr.Writer(path, **options or {"max_error": 0}) as writer:
        for step in range(step_count):
            with writer.step(time=get_time(step)):
                writer.put("u", np.tensordot(WEIGHTS[: len(shape)], components, 1) + get_time(step), attrs=attrs)
                writer.put("position", np.stack(components, -1))
                writer.put("leading", np.stack(components))
                writer.put("energy", 1.5 * step)


def assert_positions_match(points, arrays, shape, step, atol=1e-4):
    """Check the `points` and point `arrays` that a viewer read at `step` from a position run of `shape`."""
    assert len(points) == np.prod(shape)
    np.testing.assert_allclose(np.ravel(arrays["u"]), points @ WEIGHTS + get_time(step), atol=atol, rtol=0)
    for name in "position", "leading":
        np.testing.assert_allclose(arrays[name][:, : len(shape)], points[:, : len(shape)], atol=atol, rtol=0)
