import json
from pathlib import Path

import numpy as np
import pytest
from run_helpers import DOWNSAMPLED_JSON, read_run, write_downsampled, write_run
from synthetic_data import compute_rms, generate_waves

import insitu_sr
from insitu_sr.analysis.metrics import compute_psnr

SPLITS = {2: [[21], [], []], 3: [[], [9, 30], []], 6: [[13, 30], [], [23]]}


@pytest.mark.parametrize("filter_name", ["mean", "trilinear"])
@pytest.mark.parametrize("rank_count", SPLITS)
def test_exact_coarse_grid_is_independent_of_rank_count(run_mpi, rank_count, filter_name):
    series = generate_waves(2, (46, 41, 38))
    np.save("in.npy", series)
    run_mpi(
        rank_count,
        "write_decomposed",
        "in.npy",
        "run.bp",
        json.dumps(SPLITS[rank_count]),
        json.dumps({"exact": True, "filter": filter_name}),
    )
    expected = [insitu_sr.downsample(step, 4, filter_name) for step in series]
    np.testing.assert_allclose(read_run("run.bp", coarse=True), expected, atol=2e-6)


@pytest.mark.parametrize("rank_count", SPLITS)
def test_psnr_is_independent_of_rank_count_without_block_artifacts(run_mpi, rank_count):
    series = generate_waves(6, (46, 41, 38), sharpness=1)
    np.save("in.npy", series)
    run_mpi(rank_count, "write_decomposed", "in.npy", "run.bp", json.dumps(SPLITS[rank_count]), DOWNSAMPLED_JSON)
    serial, parallel = read_run(write_downsampled("serial.bp", series)), read_run("run.bp")
    assert compute_psnr(series, parallel) == pytest.approx(compute_psnr(series, serial), abs=0.5)
    for axis, splits in enumerate(SPLITS[rank_count], 1):
        for split in splits:
            jumps = [
                compute_rms(np.diff((result - series).take([split - 1, split], axis), axis=axis))
                for result in (parallel, serial)
            ]
            assert jumps[0] < 1.1 * jumps[1]


@pytest.mark.parametrize("splits", [[[17], []], [[5, 17], [10, 11, 30]]], ids=["an idle rank", "four blocks each"])
def test_rank_may_have_zero_or_several_blocks(run_mpi, splits):
    series = generate_waves(3, (30, 40))
    np.save("in.npy", series)
    run_mpi(3, "write_decomposed", "in.npy", "run.bp", json.dumps(splits), DOWNSAMPLED_JSON)
    np.testing.assert_allclose(read_run("run.bp"), read_run(write_downsampled("serial.bp", series, splits)), atol=1e-6)


def test_scalars_integers_and_single_rank_variables_round_trip(run_mpi):
    run_mpi(3, "write_mixed_variables")
    with insitu_sr.open("run.bp", "spline") as run:
        assert run.attrs == {"code": "test"}
        assert run["energy"][:].tolist() == [0, 1.5, 3, 4.5]
        assert run["owner"][3].tolist() == [[0] * 3, [1] * 3, [2] * 3]
        np.testing.assert_array_equal(run["noise"][0, 2], np.random.default_rng(2).integers(2**63, size=600_000))
        assert run["probe"].times.tolist() == [0.5, 1.5]
        assert run["probe"].attrs == {"units": "K"}
        assert run["probe"][1].tolist() == [3, 4, 5, 6, 7]
        np.testing.assert_array_equal(
            run["u"][2], np.concatenate([generate_waves(1, (8, 20), r)[0] + 2 for r in range(3)])
        )


def test_block_may_move_between_ranks(run_mpi):
    run_mpi(2, "write_moving_block")
    series = generate_waves(8, (32, 32))
    assert compute_psnr(series, read_run("run.bp")) == pytest.approx(
        compute_psnr(series, read_run(write_run("serial.bp", series))), abs=0.5
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("overlap", "ValueError: the blocks of 'u' overlap at index (15, 0): rank 1's"),
        ("hole", "ValueError: the blocks of 'u' leave a hole: none holds index (23, 0)"),
        ("outside", "lies outside the shape (24, 20)"),
        ("type", "TypeError: variable 'u': the type must be"),
        ("filter", "filter mean and trilinear, the latter by rank 2"),
        ("scalar", "scalar 'dt' has another value on rank 2"),
        ("crash", "the solver diverged"),
        ("early_close", "closed the writer while"),
    ],
)
def test_error_on_one_rank_reaches_all_and_keeps_completed_steps(run_mpi, fault, message):
    run_mpi(3, "inject_fault", fault)
    for rank in range(3):
        assert message in Path(f"error{rank}").read_text()
    assert read_run("run.bp").shape == (1, 24, 20)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("scale", "ValueError: scale must be"), ("path", "different paths"), ("none", "FileExistsError")],
)
def test_open_error_reaches_all_ranks(run_mpi, fault, message):
    Path("run.bp").write_text("user data")
    run_mpi(2, "inject_fault", fault)
    assert all(message in Path(f"error{rank}").read_text() for rank in range(2))
    assert Path("run.bp").read_text() == "user data"


def test_writing_continues_after_failed_step(run_mpi):
    run_mpi(2, "recover_from_failed_step")
    expected = generate_waves(5, (32, 32))[[0, 1, 3, 4]]
    with insitu_sr.open("run.bp", "spline") as run:
        assert run.times.tolist() == [0, 1, 3, 4]
        assert compute_psnr(expected, run["u"][:]) == pytest.approx(
            compute_psnr(expected, read_run(write_run("serial.bp", expected))), abs=0.5
        )


def test_failure_aborts_job_while_other_ranks_block_in_user_communication(run_mpi):
    assert "the solver diverged" in run_mpi(2, "fail_during_user_communication", expect_failure=True).stderr
    assert read_run("run.bp").shape == (1, 16, 20)


def test_timeout_closes_the_writer_on_every_rank(run_mpi):
    run_mpi(2, "fail_past_timeout")
    assert all("is closed, since a failing rank" in Path(f"error{rank}").read_text() for rank in range(2))
    assert read_run("run.bp").shape == (1, 16, 20)


@pytest.mark.parametrize("writer_kind", ["synchronous", "asynchronous"])
def test_interrupt_inside_a_collective_ends_the_step_and_reaches_every_rank(run_mpi, writer_kind):
    run_mpi(2, "interrupt_inside_collective", writer_kind)
    assert all("KeyboardInterrupt" in Path(f"error{rank}").read_text() for rank in range(2))
    assert read_run("run.bp").shape == (2, 16, 20)


def test_interrupt_aborts_job_while_waiting_for_a_rank(run_mpi):
    assert "KeyboardInterrupt" in run_mpi(2, "interrupt_while_waiting", expect_failure=True).stderr
    assert read_run("run.bp").shape == (1, 16, 20)


def test_changing_scalars_need_no_gather(run_mpi):
    run_mpi(2, "change_scalars")
    with insitu_sr.open("run.bp", "spline") as run:
        assert (run["energy"][:].tolist(), run["probe"][:].tolist()) == ([0, 1.5, 3], [0, -1, -2])


def test_unclosed_writer_closes_at_exit(run_mpi):
    assert run_mpi(2, "exit_without_close").stderr == ""
    assert read_run("run.bp").shape == (1, 16, 20)
