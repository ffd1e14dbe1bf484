"""A series in several members: the files of a directory, or the groups of a file."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from insitu_sr.adios.bp_series import NUMBER_PATTERN
from insitu_sr.formats.dataset import Dataset, make_dataset
from insitu_sr.formats.sequence.assembly import SequenceAssembler
from insitu_sr.formats.sequence.catalog import Catalog
from insitu_sr.formats.sequence.catalog import SequenceMember as SequenceMember

_CALENDAR_DATE = r"(19|20)\d\d[-_](0\d|1[0-2])([-_:T]\d\d(?!\d))*"
_MODEL_DATE = r"\d{4}-(0\d|1[0-2])(-[0-3]\d([-_]\d{5}|([-_:T]\d\d(?!\d))*))?"  # any year, and the day's seconds
_DATE = re.compile(rf"(?<!\d)({_MODEL_DATE}(?![-_]?\d)|{_CALENDAR_DATE})(?![\dx])")
_MAX_OPEN_MEMBERS = 128


class NumberedName(NamedTuple):
    """A name, split into its number and the rest."""

    stem: str  # the name without its number
    digits: str

    @property
    def number(self) -> float:
        return float(self.digits)


def _join_date_digits(name: str) -> str:
    return _DATE.sub(lambda date: re.sub(r"\D", "", date[0]), name)


def parse_numbered_name(name: str) -> NumberedName | None:
    """Split `name` at its last number, or return None if it has none. A date is one number."""
    name = _join_date_digits(name)
    if not (matches := list(re.finditer(NUMBER_PATTERN, name))):
        return None
    match = matches[-1]
    return NumberedName((name[: match.start()].rstrip("_-.=#: ") + name[match.end() :]).strip("_"), match[0])


def parse_numbered_names(names: Sequence[str]) -> dict[str, NumberedName]:
    """Split those of `names` that have a number. Numbers in a common suffix, as in `u_10_64x64`, are ignored."""
    tokens = [re.split(f"({NUMBER_PATTERN})", _join_date_digits(name))[::-1] for name in names]
    common_count = len(list(itertools.takewhile(lambda column: len(set(column)) == 1, zip(*tokens, strict=False))))
    suffix_length = len("".join(tokens[0][:common_count])) if len(set(names)) > 1 and common_count > 1 else 0
    parsed = {
        name: parse_numbered_name(name[: len(name) - suffix_length]) or parse_numbered_name(name) for name in names
    }
    return {name: numbered_name for name, numbered_name in parsed.items() if numbered_name}


@contextmanager
def open_sequence(
    members: Sequence[SequenceMember],
    numbers_are_times: bool = False,
    allows_equal_times: bool = True,
) -> Iterator[Dataset]:
    """Join `members` in the order of their own times, or of their numbers if any has none.

    Members of one step hold different variables, or tiles of one grid. Only those of one step are open at once.

    Args:
        members: The files or groups.
        numbers_are_times: Each member is one step, and takes its number as its time even if it has its own.
        allows_equal_times: If the members repeat every time, order them by number instead of raising ValueError.
    """
    catalog = Catalog(numbers_are_times)
    for member in sorted(members, key=lambda member: member.number):
        with member.open() as dataset:
            catalog.add_member(member, dataset)
    if not catalog.summaries:
        yield make_dataset({}, None, {}, list(catalog.unread_names))
        return
    assembler = SequenceAssembler(catalog, allows_equal_times)
    open_members: dict[SequenceMember, tuple[ExitStack, Dataset]] = {}  # the least recently used is first

    def close_members(kept_count: int) -> None:
        while len(open_members) > kept_count:
            open_members.pop(next(iter(open_members)))[0].close()

    def open_member(member: SequenceMember) -> Dataset:
        if member not in open_members:
            close_members(min(assembler.max_source_count, _MAX_OPEN_MEMBERS) - 1)
            stack = ExitStack()
            open_members[member] = stack, stack.enter_context(member.open())
        open_members[member] = open_members.pop(member)
        return open_members[member][1]

    try:
        yield assembler.build_dataset(open_member)
    finally:
        close_members(0)
