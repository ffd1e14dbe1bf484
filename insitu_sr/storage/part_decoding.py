"""Advances decoders through a variable's records. Each part of a block has its own decoder and position in time.

A part is one tile group of one field, or all that the block's record holds outside tile groups.
"""

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from insitu_sr import _core
from insitu_sr.core.geometry import Box
from insitu_sr.parallel.thread_pool import get_core_count
from insitu_sr.storage.cache import ByteCache
from insitu_sr.storage.stored_run import LostStepError, Records, StoredVariable

MAX_HISTORY_BYTES = 4 << 20  # Of one batch's earlier records, which are kept for other fields and tile groups.
_OBJECT_BYTES = 2048  # Python's and the parser's share of a cached record or decoder.


class Part(NamedTuple):
    """The tile group `group` of `field` in the block `block_box`. With no `group`, it is the rest of the block."""

    block_box: Box
    field: int = 0
    group: int | None = None


@dataclass(slots=True)
class _PartState:
    decoder: _core.BlockDecoder | _core.TileGroupDecoder
    next_index: int  # Of the record that `decoder` takes next, in its session.
    results: dict[int, Any] = field(default_factory=dict)  # By the index of their record.

    @property
    def byte_count(self) -> int:
        result_bytes = sum(result.byte_count for result in self.results.values() if result)
        return int(_OBJECT_BYTES + self.decoder.byte_count + result_bytes)


class PartDecoder:
    """Decodes parts of `variable`, and keeps their states in `cache` under `token`. It is not thread-safe."""

    def __init__(self, variable: StoredVariable, cache: ByteCache, token: Hashable) -> None:
        self.window_length = 1  # How many consecutive decoded steps each part keeps.
        self.keeps_innovations = False
        self.decoded_part_count = 0
        self._variable = variable
        self._cache = cache
        self._token = token

    @contextlib.contextmanager
    def report_lost_step(self, step: int) -> Iterator[None]:
        """Turn the ValueError of a corrupt record into the LostStepError of `step`."""
        try:
            yield
        except (LostStepError, _core.UnsupportedVersionError):
            raise
        except ValueError as error:
            raise self._variable.make_lost_step_error(step, error) from None

    def read_records(self, step: int, box: Box) -> Records:
        """Return the records of the blocks that overlap `box` at `step`, in C order of their starts."""
        variable = self._variable
        session, index = variable.get_session_position(step)
        block_boxes = sorted(variable.find_blocks(step, box), key=lambda block_box: block_box.start)
        cached = {block_box: self._get_cached_records(session, block_box) for block_box in block_boxes}
        is_covered = sum((block_box & box).size for block_box in block_boxes) == box.size
        needs_all = not is_covered or not any(index in records for records in cached.values())
        new_records = variable.read_records(step, box) if needs_all else {}
        for block_box, records in cached.items():
            if index not in records:
                record = new_records.get(block_box) or variable.read_record(step, block_box)
                cached[block_box] = self._select_window(records, index) | {index: record}
                self._store_records(session, block_box, cached[block_box])
        return {block_box: records[index] for block_box, records in cached.items()}

    def decode_parts(self, step: int, records: Records, parts: Sequence[Part]) -> dict[Part, Any]:
        """Return the DecodedBlock or DecodedTileGroup of each of `parts` of `records`, which are those of `step`."""
        session, index = self._variable.get_session_position(step)
        states = {}
        pending = {}
        with self.report_lost_step(step):
            for part in parts:
                key = self._token, session, part, self.keeps_innovations
                state = self._cache.get(key)
                if state is None or index not in state.results:
                    self._cache.discard(key)  # An error then leaves no state partly advanced.
                    state = self._prepare_state(part, state, records[part.block_box], index)
                    pending[part] = state
                states[part] = state
            if pending:
                self._advance_states(step, records, pending)
        for part, state in pending.items():
            self._cache.put((self._token, session, part, self.keeps_innovations), state, state.byte_count)
        return {part: state.results[index] for part, state in states.items()}

    def _prepare_state(self, part: Part, state: _PartState | None, record: _core.Record, index: int) -> _PartState:
        """Return `state` if it leads to `record`, which has `index`, and else a new one at its keyframe."""
        needs_history = part.group is not None or _core.needs_block_history(record)
        first_index = index - record.steps_since_keyframe if needs_history else index
        if first_index < 0:
            raise ValueError("an earlier step that predicts it is missing")
        results = self._select_window(state.results, index) if state else {}
        if state and first_index <= state.next_index <= index:
            state.results = results
            return state
        if part.group is None:
            return _PartState(_core.BlockDecoder(), first_index, results)
        return _PartState(_core.TileGroupDecoder(part.field, part.group, self.keeps_innovations), first_index, results)

    def _advance_states(self, step: int, records: Records, states: Mapping[Part, _PartState]) -> None:
        """Decode one step after the other up to `step`, each with all of its parts in parallel."""
        session, last_index = self._variable.get_session_position(step)
        histories = {part.block_box: self._get_cached_records(session, part.block_box) for part in states}
        thread_count = get_core_count()
        for index in range(min(state.next_index for state in states.values()), last_index + 1):
            due_states = {part: state for part, state in states.items() if state.next_index == index}
            steps_back = last_index - index
            step_records = self._read_history(step, steps_back, due_states, histories) if steps_back else records
            keeps_result = steps_back < self.window_length
            tasks = [(state.decoder, step_records[part.block_box], keeps_result) for part, state in due_states.items()]
            results = _core.decode_records(tasks, thread_count)
            for (part, state), result in zip(due_states.items(), results, strict=True):
                state.next_index += 1
                if keeps_result:
                    state.results[index] = result
                self.decoded_part_count += part.group is not None or not _core.is_tiled(step_records[part.block_box])
        for block_box, history in histories.items():
            self._store_records(session, block_box, history | {last_index: records[block_box]})

    def _read_history(
        self, step: int, steps_back: int, parts: Mapping[Part, object], histories: dict[Box, dict[int, _core.Record]]
    ) -> Records:
        """Return the records of the blocks of `parts`, `steps_back` before `step`. `histories` keeps small ones."""
        index = self._variable.get_session_position(step)[1] - steps_back
        records = {}
        for block_box in {part.block_box: None for part in parts}:
            history = histories[block_box]
            record = history.get(index) or self._variable.read_record(step, block_box, steps_back)
            if len(histories) * _count_record_bytes(history) < MAX_HISTORY_BYTES:
                history[index] = record
            records[block_box] = record
        return records

    def _select_window[T](self, items: dict[int, T], index: int) -> dict[int, T]:
        return {other: item for other, item in items.items() if abs(other - index) < self.window_length}

    def _get_cached_records(self, session: Hashable, block_box: Box) -> dict[int, _core.Record]:
        return self._cache.get((self._token, session, block_box)) or {}

    def _store_records(self, session: Hashable, block_box: Box, records: dict[int, _core.Record]) -> None:
        self._cache.put((self._token, session, block_box), records, _count_record_bytes(records))


def _count_record_bytes(records: dict[int, _core.Record]) -> int:
    return sum(_OBJECT_BYTES + record.byte_count for record in records.values())
