import json

import golden_format_2
import numpy as np
from quality_helpers import assert_psnr
from synthetic_data import compute_rms

import insitu_sr


def test_golden_run_matches_digests_on_each_instruction_set(isa):
    assert golden_format_2.compute_digests() == json.loads(golden_format_2.DIGESTS_PATH.read_text())


def test_golden_run_meets_its_targets():
    with insitu_sr.open(golden_format_2.RUN_PATH, "spline") as run:
        assert (run.times.tolist(), run.attrs) == ([0, 0.1, 0.2, 0.3, 0.4, 0.5], {"code": "tests"})
        for name, (series, splits, options) in golden_format_2.generate_variables().items():
            result, missing = run[name][:], ~(np.abs(series) < 1e19)
            np.testing.assert_array_equal(result[missing], series[missing])
            series, result = (np.where(missing, np.nan, values) for values in (series, result))
            if name in ("labels", "counts"):
                np.testing.assert_array_equal(result, series)
            elif "max_error" in options or "max_relative_error" in options:
                np.testing.assert_allclose(
                    result, series, rtol=options.get("max_relative_error", 0), atol=options.get("max_error", 0)
                )
            elif name in ("coarse", "exact", "ratio", "ocean"):
                limit = 2 * 10 ** (-50 / 20) if name == "ocean" else np.nanstd(series) / 2
                assert compute_rms((result - series)[~missing]) < limit
            else:
                assert_psnr(series, result, options.get("psnr", 40), uses_previous_range=bool(splits))
