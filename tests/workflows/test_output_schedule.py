"""The division of a dataset among ranks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from insitu_sr.core.geometry import Box
from insitu_sr.formats.dataset import Series
from insitu_sr.formats.output.output_schedule import plan_rounds
from insitu_sr.formats.output_access import OutputAccess
from insitu_sr.formats.output_file import write_box
from insitu_sr.parallel.decomposition import decompose_grid, make_regular_boundaries


def make_series(shape, step_count, chunk_edge=64, keyframe_interval=32):
    return Series(
        "u",
        shape,
        np.dtype("f4"),
        range(step_count),
        read=None,
        read_box=lambda *_: None,
        axis_boundaries=make_regular_boundaries(shape, [chunk_edge] * len(shape)),
        restart_indices=range(0, step_count, keyframe_interval),
    )


@given(
    st.lists(st.integers(1, 20), max_size=3),
    st.integers(1, 40),
    st.integers(1, 9),
    st.integers(4, 4000),
)
def test_ranks_cover_each_value_once_in_bounded_boxes(shape, step_count, rank_count, max_bytes):
    series = make_series(tuple(shape), step_count, chunk_edge=6, keyframe_interval=7)
    counts = np.zeros((step_count, *shape), int)
    for current_round in plan_rounds([series], OutputAccess(), rank_count, max_bytes):
        for rank in range(rank_count):
            pieces = list(current_round.iter_pieces(rank))
            assert len(pieces) == current_round.piece_count
            for piece in filter(None, pieces):
                assert 4 * piece.box.size <= max_bytes
                counts[piece.step_index, *piece.box.slices] += 1
    assert (counts == 1).all()


@pytest.mark.parametrize(("step_count", "expected_box_count"), [(256, 1), (64, 4), (32, 8)])
def test_ranks_share_a_keyframe_interval_only_if_there_are_too_few(step_count, expected_box_count):
    (only_round,) = plan_rounds([make_series((128, 128, 128), step_count)], OutputAccess(), 8, 16 << 20)
    assert {len(interval.boxes) for interval in only_round.intervals} == {expected_box_count}
    for rank in range(8):
        pieces = list(only_round.iter_pieces(rank))
        assert (len(pieces), pieces[0].step_index % 32, len({piece.box for piece in pieces})) == (32, 0, 1)
        assert not np.any(np.mod(pieces[0].box.start, 64))


def test_large_grid_gives_each_rank_an_equal_box():
    boxes = decompose_grid(make_regular_boundaries((4096,) * 3, (64,) * 3), 4096)
    assert (len(boxes), np.prod(boxes.max_shape)) == (4096, 256**3)


@pytest.mark.parametrize("box_shape", [(2, 5, 6), (4, 2, 6), (3, 2, 4)])
def test_boxes_are_written_in_place(tmp_path, box_shape):
    expected = np.arange(120.0).reshape(4, 5, 6)
    for box in reversed(list(Box.from_shape(expected.shape).iter_tiles(box_shape))):
        write_box(tmp_path / "raw", 16, expected.shape, box, expected[box.slices])
    np.testing.assert_array_equal(np.fromfile(tmp_path / "raw", offset=16), expected.ravel())
