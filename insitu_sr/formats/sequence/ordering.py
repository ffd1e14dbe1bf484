"""Assigns the steps of a sequence's members to the steps of the joined dataset."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from insitu_sr.core.geometry import Array
from insitu_sr.formats.sequence.catalog import MemberSummary
from insitu_sr.formats.sequence.tiles import Tiling


class StepSource(NamedTuple):
    """A step of one member."""

    summary: MemberSummary
    step: int


class StepOrder(NamedTuple):
    """The steps of the joined dataset."""

    sources: list[list[StepSource]]
    times: Array
    uses_numbers: bool = False  # some times are the numbers in the members' names


def order_by_times(
    summaries: Sequence[MemberSummary], times: Sequence[Array], tiling: Tiling, allows_equal_times: bool
) -> StepOrder | None:
    """Sort the steps of `summaries` by their `times`. Other variables and other tiles at one time share a step.

    A time that a restart repeats gives two steps. If every time is repeated, the times do not tell the order:
    return None with `allows_equal_times`, and otherwise raise ValueError.
    """
    counts: Counter[tuple[object, ...]] = Counter()
    sources: dict[tuple[float, int], list[StepSource]] = defaultdict(list)
    for summary, member_times in zip(summaries, times, strict=True):
        for step, time in enumerate(member_times.tolist()):
            key = time, tiling.get_tile_key(summary), summary.main_names
            sources[time, counts[key]].append(StepSource(summary, step))
            counts[key] += 1
    keys = sorted(sources)
    if len(summaries) > 1 and min(counts.values()) > 1:
        if allows_equal_times:
            return None
        first, second = (sources[key][0].summary for key in keys[:2])
        raise ValueError(
            f"{first.member.name} and {second.member.name} hold {min(first.main_names)!r} at the same times, and no "
            "coordinates join them as tiles: pass --time-axis with the time axis, or none, to concatenate the files "
            "in the order of their names"
        )
    return StepOrder([sources[key] for key in keys], np.array([time for time, _ in keys], np.result_type(*times)))


def order_by_numbers(summaries: Sequence[MemberSummary], times: Sequence[Array], tiling: Tiling) -> StepOrder:
    """Concatenate `summaries`, which are sorted by number. Equal numbers, and the tiles of a grid, share steps.

    A single step takes its member's number as its time if it has none in `times`.
    """
    numbers = [summary.member.number for summary in summaries]
    if tiling:  # the numbers count ranks too
        counters: dict[object, itertools.count[int]] = defaultdict(itertools.count)
        numbers = [next(counters[tiling.get_tile_key(summary), summary.main_names]) for summary in summaries]
    sources: dict[int, list[StepSource]] = defaultdict(list)
    step_times: dict[int, object] = {}
    uses_numbers = False
    indices = sorted(range(len(summaries)), key=numbers.__getitem__)
    for number, group in itertools.groupby(indices, numbers.__getitem__):
        start = len(sources)
        owners: dict[tuple[object, ...], str] = {}
        for index in group:
            summary = summaries[index]
            member_times = times[index] if summary.is_timed else start + times[index]
            if len(member_times) == 1 and not summary.is_timed:
                member_times = np.array([number], np.float64)
                uses_numbers = True
            owner = owners.setdefault((summary.main_names, tiling.get_tile_key(summary)), summary.member.name)
            if owner != summary.member.name:
                raise ValueError(f"{owner} and {summary.member.name} both hold {min(summary.main_names)!r} at one step")
            for step, time in enumerate(member_times):
                sources[start + step].append(StepSource(summary, step))
                step_times[start + step] = time
    return StepOrder(list(sources.values()), np.array(list(step_times.values())), uses_numbers)
