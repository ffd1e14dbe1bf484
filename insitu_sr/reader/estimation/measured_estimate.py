"""The error of the steps that store detail: the measured error, less what the denoising generator removes."""

from typing import NamedTuple

import numpy as np

from insitu_sr.core.geometry import Array
from insitu_sr.reader.calibration import Calibration
from insitu_sr.reader.reconstructor import Reconstructor
from insitu_sr.storage.measured_error import MeasuredError, combine_rms

ROUNDING_ERROR = 0.004  # Of a squared error, whose root is stored in steps of 1/256 octave.
SKETCH_ERROR = 0.5  # The 95% limit that is assumed for a squared error that comes from a block's sketch.
MAX_GAIN = 0.9  # A noisy estimate of the gain must not imply that no error remains.


class PartialEstimate(NamedTuple):
    """The error over some of a variable's steps."""

    method: str  # What restores them if no generator or interpolator does.
    point_count: float
    rmse: tuple[float, float, float]  # The estimate, and the limits of its 95% confidence interval.
    gradient_share: float
    field_point_counts: Array
    field_rmses: Array


def estimate_measured_steps(reconstructor: Reconstructor, measured: MeasuredError) -> PartialEstimate:
    """Return the error of `reconstructor` over the steps whose decoded values have the error `measured`."""
    variable = reconstructor.variable
    calibrations = [Calibration()] * variable.field_count
    if reconstructor.denoised and measured.denoisable_rmse.any():
        calibrations = list(reconstructor.denoised.get_calibrations())
    gains, gain_errors = np.array([(item.gain, item.gain_standard_error) for item in calibrations]).T
    counts = measured.point_count.sum(0)
    decoded_rmses, denoisable_rmses, sketched_rmses = (
        combine_rms(rmses, measured.point_count, 0)
        for rmses in (measured.rmse, measured.denoisable_rmse, measured.sketched_rmse)
    )
    divisors = np.where(decoded_rmses > 0, decoded_rmses, 1)
    denoisable_shares = np.square(denoisable_rmses / divisors)
    remaining = 1 - gains.clip(max=MAX_GAIN) * denoisable_shares
    if len(measured.steps) < len(variable):  # The gain is the whole series', and that of these steps may differ.
        gain_errors = np.maximum(gain_errors, gains / 2)
    margins = ROUNDING_ERROR + 2 * gain_errors * denoisable_shares + SKETCH_ERROR * np.square(sketched_rmses / divisors)
    field_rmses = decoded_rmses * np.sqrt(np.clip([remaining, remaining - margins, remaining + margins], 0, None))
    rmse, low, high = (float(combine_rms(rmses, counts)) for rmses in field_rmses)
    gradient_share = 1 - min(measured.summarize()["relative_gradient_error"], 1) ** 2
    method = "decoded" if variable.get_max_bound(measured.steps.tolist()) is None else "bounded"
    return PartialEstimate(method, counts.sum(), (rmse, low, high), gradient_share, counts, field_rmses[0])
