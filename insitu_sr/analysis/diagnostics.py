"""What a report shows beyond the scores: slices, the error's distribution, spectra, gradients and totals."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np

from insitu_sr.analysis.evaluation import Evaluation
from insitu_sr.core.geometry import Array, Shape
from insitu_sr.core.missing_values import inpaint_masked
from insitu_sr.formats.component_axes import index_components
from insitu_sr.formats.dataset import Series

MAX_SLICE_COUNT = 64  # over all components
MIN_SLICES_PER_COMPONENT = 4
MAX_SLICE_PIXELS = 400  # along each side
MAX_SHELL_COUNT = 256
MAX_TRUSTED_ERROR_POWER = 0.1  # as a fraction of the truth's power
ERROR_BIN_EDGES = 1e-7 * np.sinh(np.linspace(-17, 17, 682))  # in units of the range; finest near 0


@dataclass
class ComponentDiagnostics:
    """The diagnostics of one component. Values are normalised so that the truth spans 0 to 1. Dicts are by step."""

    plane: tuple[int, int] | None = None  # the axis and index of a volume's slices
    slices: dict[int, tuple[Array, Array]] = field(default_factory=dict)  # of the truth and the result
    error_histogram: Array = field(default_factory=lambda: np.zeros(len(ERROR_BIN_EDGES) - 1))
    gradients: dict[int, Array] = field(default_factory=dict)  # sums of squares: of the truth, result and error
    drift: dict[int, float] = field(default_factory=dict)  # the error's sum over the sum of the truth's magnitudes
    shell_powers: list[Array] = field(default_factory=list)  # at the sliced steps: of the truth, result and error

    @property
    def spectra(self) -> tuple[Array, Array]:
        """The wavenumbers in cycles per grid point, and the mean power of the truth, result and error at each."""
        powers = np.mean(self.shell_powers, 0) if self.shell_powers else np.zeros((3, 0))
        return np.arange(1, powers.shape[1] + 1) / max(2 * powers.shape[1], 1), powers

    @property
    def trusted_wavenumber(self) -> float:
        """The wavenumber up to which the error's power is at most MAX_TRUSTED_ERROR_POWER of the truth's.

        In a trough of the spectrum, the reference is the strongest accurate shell at a higher wavenumber.
        """
        wavenumbers, (truth_power, _, error_power) = self.spectra
        accurate_power = np.where(error_power <= MAX_TRUSTED_ERROR_POWER * truth_power, truth_power, 0)
        envelope = np.maximum.accumulate(accurate_power[::-1])[::-1]
        is_inaccurate = np.append(error_power > MAX_TRUSTED_ERROR_POWER * envelope, True)
        return float(np.append(0, wavenumbers)[is_inaccurate.argmax()])


class Diagnostics:
    """Collects the diagnostics of each component of the series `truth` while it is evaluated."""

    def __init__(self, truth: Series) -> None:
        self.components: dict[str, ComponentDiagnostics] = {}
        max_count = max(MAX_SLICE_COUNT // len(index_components(truth.shape)), MIN_SLICES_PER_COMPONENT)
        indices = np.linspace(0, len(truth) - 1, min(len(truth), max_count)).tolist()
        self._sliced_steps = {truth.steps[round(index)] for index in indices}

    def observe_step(self, evaluation: Evaluation, step: int, expected: Array, actual: Array) -> None:
        """Add the `expected` and `actual` values at `step` of the component that `evaluation` scores."""
        component = self.components.setdefault(evaluation.variable, ComponentDiagnostics())
        unit = evaluation.error_unit
        component.drift[step] = float(np.nansum((actual - expected) / unit) / (np.nansum(np.abs(expected / unit)) or 1))
        expected = np.atleast_1d(((expected - evaluation.low) / unit).squeeze())
        actual = np.atleast_1d(((actual - evaluation.low) / unit).squeeze())
        error = actual - expected
        fields = expected, actual, error
        component.error_histogram += np.histogram(error[~np.isnan(expected)].clip(-1, 1), ERROR_BIN_EDGES)[0]
        component.gradients[step] = np.array([_sum_squared_gradients(values) for values in fields])
        if step in self._sliced_steps and not np.isnan(expected).all():
            component.plane = component.plane or _select_plane(expected)
            component.slices[step] = _extract_slice(expected, component.plane), _extract_slice(actual, component.plane)
            if expected.ndim <= 3:
                component.shell_powers.append(np.stack([_compute_shell_power(values) for values in fields]))


def _sum_squared_gradients(values: Array) -> float:
    return float(sum(np.nansum(np.diff(values, axis=axis) ** 2) for axis in range(values.ndim)))


def _select_plane(values: Array) -> tuple[int, int] | None:
    """Return a volume's shortest axis, and the index of the highest variance on it, or else the middle one."""
    if values.ndim != 3:
        return None
    axis = int(np.argmin(values.shape))
    variances = np.nan_to_num(values).var(tuple({0, 1, 2} - {axis}))
    return axis, int(variances.argmax()) if np.ptp(variances) else len(variances) // 2


def _extract_slice(values: Array, plane: tuple[int, int] | None) -> Array:
    pixels = values.take(plane[1], plane[0]) if plane else values.reshape(-1, values.shape[-1])
    row_stride, column_stride = (math.ceil(length / MAX_SLICE_PIXELS) for length in pixels.shape)
    return pixels[::row_stride, ::column_stride].astype(np.float32)


def _compute_shell_power(values: Array) -> Array:
    """Return the power in each wavenumber shell, under a Hann window, since the field may not be periodic."""
    values = inpaint_masked(values, np.isnan(values))
    values = values - values.mean()
    for axis, length in enumerate(values.shape):
        values *= np.hanning(length + 2)[1:-1].reshape(-1, *[1] * (values.ndim - 1 - axis))
    shell_indices, shell_count = _assign_shells(values.shape)
    power = np.abs(np.fft.rfftn(values) / values.size).ravel() ** 2
    return np.bincount(shell_indices, power, shell_count + 1)[1 : shell_count + 1]


@functools.lru_cache(1)
def _assign_shells(shape: Shape) -> tuple[Array, int]:
    """Return the shell of each coefficient of a real FFT of `shape`, and the number of shells up to Nyquist."""
    frequencies = np.ix_(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]))
    shell_count = min(math.ceil(sorted(shape)[len(shape) // 2] / 2), MAX_SHELL_COUNT)
    wavenumbers = np.sqrt(sum(frequency**2 for frequency in frequencies))
    return np.rint(2 * shell_count * wavenumbers).astype(np.int32).ravel(), shell_count
