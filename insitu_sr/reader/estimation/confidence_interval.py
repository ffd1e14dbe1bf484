"""The 95% confidence interval of a squared error that is measured by random-sign sums on a sample of the points."""

from dataclasses import dataclass

import scipy  # It loads `special` on first use.

TAIL_PROBABILITY = 0.025


@dataclass(frozen=True)
class ErrorSums:
    """Sums over error sketches. Errors are in a common unit. Weights are inverse sampling probabilities."""

    squared_error: float  # weighted, so it estimates the total over all points
    squared_error_squares: float  # the weighted terms of `squared_error`, each squared
    examined_squared_error: float  # unweighted
    sampling_variance: float  # of `squared_error`, from the choice of tiles and steps
    rounding_error: float  # the part of `squared_error` that is expected from the rounding of the stored sums
    roughness: float  # squared second differences of the restored values
    roughness_squares: float  # the roughness of each sketch segment, squared
    point_count: float  # weighted
    true_gradient: float
    restored_gradient: float


@dataclass(frozen=True)
class UnexaminedLimits:
    """The maximum squared error that the points outside the sketched tiles and steps are assumed to hold."""

    total: float = 0.0
    per_sample: float = 0.0  # in one tile, times the weight that the tile would have if it were sampled


def compute_interval(sums: ErrorSums, limits: UnexaminedLimits) -> tuple[float, float]:
    """Return the 95% interval of the total squared error, given the sketches' `sums` and the `limits` of the rest.

    The sums give a scaled chi-squared variable. Sampling adds a gamma interval whose upper end allows for one more
    sample with the largest possible error, so that an error that the sample missed is covered.
    """
    total = sums.squared_error
    sketch_variance = 2 * total**2 / _count_degrees_of_freedom(sums)
    variance = sketch_variance + sums.sampling_variance
    examined = sums.examined_squared_error
    examined_low, examined_high = _compute_chi_squared_interval(examined, _count_degrees_of_freedom(sums))
    if not limits.total:
        return max(examined_low - sums.rounding_error, 0.0), examined_high + sums.rounding_error
    low = _compute_gamma_quantile(total, variance, TAIL_PROBABILITY)
    high = max(
        _compute_gamma_quantile(total + limits.per_sample, variance + limits.per_sample**2, 1 - TAIL_PROBABILITY),
        _compute_chi_squared_interval(total, _count_degrees_of_freedom(sums))[1],
    )
    low = max(max(low, examined_low) - sums.rounding_error, 0.0)
    return low, max(min(high, examined_high + limits.total), total) + sums.rounding_error


def _count_degrees_of_freedom(sums: ErrorSums) -> float:
    """Satterthwaite's count. The roughness limits it, since a sum that holds a front can be near zero by chance."""
    if not sums.squared_error_squares:
        return 1.0
    count = 3 * sums.squared_error**2 / sums.squared_error_squares - 2
    if sums.roughness_squares:
        count = min(count, sums.roughness**2 / sums.roughness_squares)
    return max(count, 1.0)


def _compute_chi_squared_interval(total: float, degrees_of_freedom: float) -> tuple[float, float]:
    shape = degrees_of_freedom / 2
    low, high = total * shape / scipy.special.gammaincinv(shape, (1 - TAIL_PROBABILITY, TAIL_PROBABILITY))
    return float(low), float(high)


def _compute_gamma_quantile(mean: float, variance: float, probability: float) -> float:
    if not mean or not variance:
        return mean
    return float(scipy.special.gammaincinv(mean**2 / variance, probability)) * variance / mean
