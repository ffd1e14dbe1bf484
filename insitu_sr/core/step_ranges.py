"""Ranges and windows of step numbers."""

import itertools
from collections.abc import Iterable


def format_steps(steps: Iterable[int]) -> str:
    """Return the ascending `steps` with consecutive ones as a range, such as "3, 7 to 9"."""
    groups = itertools.groupby(enumerate(steps), lambda pair: pair[1] - pair[0])
    ranges = ([step for _, step in group] for _, group in groups)
    return ", ".join(f"{numbers[0]} to {numbers[-1]}" if numbers[1:] else str(numbers[0]) for numbers in ranges)


def get_window_steps(step: int, step_count: int) -> tuple[int, int, int]:
    """Return the three-step window centred on `step`, clamped to a series of `step_count` steps."""
    return max(step - 1, 0), step, min(step + 1, step_count - 1)
