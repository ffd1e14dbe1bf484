"""The peak signal-to-noise ratio."""

import math


def compute_psnr(value_range: float, rmse: float) -> float:
    """Return the PSNR in dB of an error `rmse` on data that span `value_range`. It is infinite if either is 0."""
    if not rmse or not value_range:
        return math.inf
    return 20 * (math.log10(value_range) - math.log10(rmse))
