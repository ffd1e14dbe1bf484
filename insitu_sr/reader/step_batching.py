"""Upscales several steps of a small grid in one call, since a single step would leave a GPU mostly idle."""

from contextlib import suppress

from insitu_sr.core.geometry import Box
from insitu_sr.models.coarse_windows import crop_grid, read_window
from insitu_sr.models.protocols import BatchUpscaler, Restored, StepWindow, Upscaler
from insitu_sr.storage.block_decoding import DecodedSeries
from insitu_sr.storage.stored_run import LostStepError


class StepBatcher:
    """Batches the steps that `series` decodes, while complete steps are requested in order."""

    def __init__(self, series: DecodedSeries) -> None:
        self._series = series
        self._last_steps: dict[int, int] = {}  # By field.
        self._results: dict[int, dict[int, Restored]] = {}  # By field and step.

    def take_field(self, upscaler: Upscaler, step: int, field: int) -> Restored | None:
        """Return all of `field` at `step` from a batch of `upscaler`, or None if it should be upscaled unbatched."""
        is_sequential = self._last_steps.get(field) == step - 1
        self._last_steps[field] = step
        if step not in self._results.get(field, ()):
            self._results[field] = self._run_batch(upscaler, step, field) if is_sequential else {}
        return self._results[field].pop(step, None)

    def _run_batch(self, upscaler: Upscaler, first_step: int, field: int) -> dict[int, Restored]:
        variable = self._series.variable
        grid = variable.grid
        if not isinstance(upscaler, BatchUpscaler):
            return {}
        max_steps = upscaler.get_batch_size(grid) // variable.field_count
        if max_steps <= 1:
            return {}
        self._series.reserve_window(max_steps + 2)
        crop = crop_grid(grid, Box.from_shape(grid.coarse_shape), upscaler)
        windows: dict[int, StepWindow] = {}
        with suppress(LostStepError):
            # The last step is excluded, since its window changes if the run grows.
            for step in range(first_step, min(first_step + max_steps, len(variable) - 1)):
                if not variable.needs_upscaling(step):
                    break
                windows[step] = read_window(self._series, step, field, crop, upscaler)
        with suppress(MemoryError):
            points = Box.from_shape(grid.shape)
            results = upscaler.restore_batch(list(windows.values()), grid, points) if windows else []
            return dict(zip(windows, results, strict=True))
        return {}
