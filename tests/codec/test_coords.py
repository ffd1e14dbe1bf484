"""The coords option of put."""

import numpy as np
import pytest
from synthetic_data import generate_waves

import insitu_sr
from insitu_sr.core.attributes import AXIS_POSITIONS

VALUES = generate_waves(1, (16, 20))[0]
POSITIONS = np.geomspace(1, 9, 20)


def test_later_puts_may_omit_coords_or_attrs():
    coords, attrs = {"coords": {-1: POSITIONS}}, {"attrs": {"units": "K"}}
    with insitu_sr.Writer("run.bp") as writer:
        for options in coords | attrs, coords, attrs, {}:
            with writer.step():
                writer.put("u", VALUES, **options)
        with pytest.raises(ValueError, match="cannot change between puts"), writer.step():
            writer.put("u", VALUES, coords={1: 2 * POSITIONS})
    with insitu_sr.open("run.bp", "spline") as run:
        assert len(run["u"]) == 4
        assert run["u"].attrs["units"] == "K"
        np.testing.assert_array_equal(run["u"].attrs[f"{AXIS_POSITIONS}1"], POSITIONS)


@pytest.mark.parametrize(
    ("coords", "message"),
    [
        ({0: POSITIONS}, "20 values for axis 0, whose global length is 16"),
        ({2: POSITIONS}, "names axis 2"),
        ({1: np.ones(20)}, "strictly increasing or decreasing"),
        ({1: [*POSITIONS[:-1], np.inf]}, "must be finite"),
        ({1: ["a"] * 20}, "flat list of numbers"),
        (POSITIONS, "must be a dict"),
    ],
)
def test_invalid_coords_are_rejected(coords, message):
    with insitu_sr.Writer("run.bp") as writer, pytest.raises((TypeError, ValueError), match=message), writer.step():
        writer.put("u", VALUES, coords=coords)
