"""Joins the scanned members of a sequence into one dataset."""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from insitu_sr.core.attribute_tree import TREE_PREFIX
from insitu_sr.core.attributes import (
    AXIS_POSITIONS,
    DIMENSION_PREFIX,
    NO_TIME_AXIS_MARKER,
    NO_TIME_VARIABLE,
    RESERVED_PREFIX,
    TEXT,
    TIME_TYPE,
    Attributes,
)
from insitu_sr.formats.auxiliary import GLOBAL_OWNER, StepAttributes, add_step_attributes
from insitu_sr.formats.dataset import TIME_PATTERN, Dataset, Series, make_dataset
from insitu_sr.formats.sequence.catalog import Catalog, MemberSummary, SequenceMember
from insitu_sr.formats.sequence.encodings import TIME_PREFIX, TimeEncoding, ValueConverter, unify_member_times
from insitu_sr.formats.sequence.joining import VariableJoiner
from insitu_sr.formats.sequence.ordering import StepOrder, order_by_numbers, order_by_times
from insitu_sr.formats.sequence.tile_positions import merge_declared_indices
from insitu_sr.formats.sequence.tiles import Tiling

_STEP_KEY_PREFIXES = (TIME_PREFIX, AXIS_POSITIONS, TREE_PREFIX, DIMENSION_PREFIX)


class SequenceAssembler:
    """Orders the members in `catalog`. The other parameters are those of `open_sequence`.

    Attributes:
        max_source_count: The largest number of members that share a step.
    """

    def __init__(self, catalog: Catalog, allows_equal_times: bool) -> None:
        self._catalog = catalog
        # Beside members with times, one with no time axis and with variables of its own describes the grid.
        timed_names = {name for summary in catalog.summaries if summary.is_timed for name in summary.main_names}
        grid_summaries = [
            summary
            for summary in catalog.summaries
            if timed_names and not (summary.is_timed or summary.has_time_axis or summary.main_names & timed_names)
        ]
        grid_names = [name for summary in grid_summaries for name in summary.main_names]
        grid_summaries = grid_summaries if len(grid_names) == len(set(grid_names)) else []
        summaries = [summary for summary in catalog.summaries if summary not in grid_summaries]
        times, time_encoding = unify_member_times(catalog, summaries)
        self._time_encoding: TimeEncoding | None = time_encoding
        is_timed = all(summary.is_timed for summary in summaries)
        self._tiling = Tiling(summaries, times if is_timed else None)
        order = order_by_times(summaries, times, self._tiling, allows_equal_times) if is_timed else None
        self._order: StepOrder = order or order_by_numbers(summaries, times, self._tiling)
        for sources in self._order.sources if self._tiling else ():  # The first tile gives the attributes.
            sources.sort(key=lambda source: self._tiling.get_tile_start(source.summary))
        sorted_summaries = dict.fromkeys(source.summary for sources in self._order.sources for source in sources)
        self._summaries = [*sorted_summaries, *grid_summaries]
        self.max_source_count = max(map(len, self._order.sources))

    def build_dataset(self, open_member: Callable[[SequenceMember], Dataset]) -> Dataset:
        """Return the joined dataset, which reads through `open_member`."""
        catalog = self._catalog
        holders: dict[str, list[MemberSummary]] = defaultdict(list)
        for summary in self._summaries:
            for name in summary.layouts:
                holders[name].append(summary)
        variables: dict[str, Series] = {}
        overrides = {GLOBAL_OWNER: self._get_global_overrides()}
        omissions = list(catalog.omissions)
        for name, summaries in holders.items():
            converter = ValueConverter(catalog, summaries, name, self._time_encoding)
            overrides[name] = converter.overrides
            if self._tiling.is_tiled(summaries[0], name):
                overrides[name]["origin"] = catalog.get_attributes(summaries[0], name).get("origin")
            joiner = VariableJoiner(name, summaries, self._order, self._tiling, converter, open_member)
            attrs = self._merge_attributes(name, summaries, converter.overrides)
            variables |= joiner.join_series(catalog, attrs)
            if TEXT in attrs and not variables[name].is_static and joiner.has_conflicting_text():
                omissions.append(f"files of one step differ in the text {name!r}, and only the first is stored")
        attrs = self._merge_attributes(GLOBAL_OWNER, self._summaries, overrides[GLOBAL_OWNER])
        dataset = make_dataset(variables, self._order.times, attrs, list(catalog.unread_names))
        by_step = self._collect_step_attributes(overrides, omissions)
        return add_step_attributes(replace(dataset, omissions=list(dict.fromkeys(omissions))), by_step)

    def _get_global_overrides(self) -> dict[str, object]:
        overrides: dict[str, object] = {}
        first_attrs = self._catalog.get_attributes(self._summaries[0], GLOBAL_OWNER)
        has_time_axis = len(self._order.times) > 1 or any(summary.has_time_axis for summary in self._summaries)
        if has_time_axis:
            overrides[NO_TIME_AXIS_MARKER] = None
        if has_time_axis and (first_attrs.get(TIME_TYPE) != NO_TIME_VARIABLE or self._order.uses_numbers):
            overrides[TIME_TYPE] = None
        if self._tiling:
            tiles = (source.summary for source in self._order.sources[0])
            overrides |= merge_declared_indices([self._catalog.get_attributes(tile, GLOBAL_OWNER) for tile in tiles])
        if self._time_encoding:
            overrides[f"{TIME_PREFIX}units"] = self._time_encoding[0]
            overrides[f"{TIME_PREFIX}calendar"] = first_attrs.get(f"{TIME_PREFIX}calendar")
        return overrides

    def _merge_attributes(
        self, owner: str, summaries: Sequence[MemberSummary], overrides: Mapping[str, Any]
    ) -> Attributes:
        """Return each attribute of `owner` as the earliest of `summaries` has it, or as `overrides` sets it."""
        attrs: Attributes = {}
        for summary in summaries:
            for key, value in self._catalog.get_attributes(summary, owner).items():
                attrs.setdefault(key, value)
        return {key: value for key, value in {**attrs, **overrides}.items() if value is not None}

    def _collect_step_attributes(
        self, overrides: Mapping[str, Mapping[str, object]], omissions: list[str]
    ) -> list[StepAttributes]:
        """Return, for each step, the attributes that may change: those of the owners in `overrides`, unless set there.

        One that differs between the members of a step is added to `omissions`.
        """
        changing_keys: dict[str, set[str]] = defaultdict(set)
        for summary in self._summaries:
            all_changes: list[Mapping[str, Mapping[str, object]]] = [summary.changed_attrs, *summary.step_attrs]
            for changes in all_changes:
                for owner in changes.keys() & overrides.keys():
                    changing_keys[owner].update(
                        key for key in changes[owner] if key not in overrides[owner] and _is_step_attribute(key)
                    )

        @functools.cache
        def get_member_attributes(summary: MemberSummary) -> dict[str, Attributes]:
            owners = (
                owner for owner, keys in changing_keys.items() if keys and owner in (GLOBAL_OWNER, *summary.layouts)
            )
            return {
                owner: {
                    k: v for k, v in self._catalog.get_attributes(summary, owner).items() if k in changing_keys[owner]
                }
                for owner in owners
            }

        by_step: list[StepAttributes] = []
        for sources in self._order.sources:
            step_attrs: dict[str, Attributes] = {}
            for summary, step in sources:
                own_changes = summary.step_attrs[step] if summary.step_attrs else {}
                for owner, attrs in get_member_attributes(summary).items():
                    attrs = attrs | own_changes[owner] if owner in own_changes else attrs
                    kept_attrs = step_attrs[owner] = attrs | step_attrs[owner] if owner in step_attrs else attrs
                    omissions += (
                        f"files of one step differ in attribute {key!r} of {repr(owner) if owner else 'the file'}, "
                        "and only the first is stored"
                        for key, value in attrs.items()
                        if repr(value) != repr(kept_attrs[key])
                    )
            by_step.append(step_attrs)
        return by_step


def _is_step_attribute(key: str) -> bool:
    """Return whether `key` describes a step, and is neither its time nor a marker of the file's structure."""
    is_marker = key.startswith(RESERVED_PREFIX) and not key.startswith(_STEP_KEY_PREFIXES)
    return not is_marker and not TIME_PATTERN.fullmatch(key)
