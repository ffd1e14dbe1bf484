"""Options that several commands share, and their parsers."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from insitu_sr.formats.read_options import ReadOptions

Device = Annotated[
    str, typer.Option(metavar="auto|cpu|cuda", help="The compute device. auto selects a GPU if there is one.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Variables = Annotated[
    list[str] | None,
    typer.Option("--var", metavar="NAME", help="A variable to include; repeat for more. Default: all."),
]
OneVariable = Annotated[str | None, typer.Option("--var", metavar="NAME", help="The variable, if there are several.")]
Session = Annotated[
    int | None, typer.Option(metavar="N", help="Read the run as it was at the end of writer session N, from 0.")
]
Steps = Annotated[str, typer.Option(metavar="A:B", help="Steps from A up to, but not including, B.")]
TimeAxis = Annotated[
    str | None, typer.Option(metavar="N|NAME|none", help="The input's time axis, if its file does not say.")
]
RawShape = Annotated[
    str | None, typer.Option("--shape", metavar="N,N,N", help="The shape of raw binary input, slowest axis first.")
]
RawType = Annotated[
    str | None,
    typer.Option("--dtype", metavar="TYPE", help="The type of raw binary input: float32, or '>float32' if big-endian."),
]


def parse_read_options(
    var: str | list[str] | None, time_axis: str | None, shape: str | None, dtype: str | None
) -> "ReadOptions":
    """Combine the options `var`, `time_axis`, `shape` and `dtype`, which say how to read an input."""
    from insitu_sr.formats.read_options import ReadOptions

    names = [var] if isinstance(var, str) else var or []
    return ReadOptions(
        names, time_axis, parse_integers("--shape", re.sub("[x×]", ",", shape)) if shape else None, dtype
    )


def parse_integers(option: str, text: str) -> tuple[int, ...]:
    """Parse `text`, the value of `option`, as comma-separated integers."""
    try:
        return tuple(int(part) for part in text.split(","))
    except ValueError:
        raise ValueError(f"{option} must be an integer, or integers with commas between them, not {text!r}") from None


def parse_number_pair(option: str, text: str) -> tuple[float, float]:
    """Parse `text`, the value of `option`, as two numbers around a colon."""
    try:
        left, right = map(float, text.split(":"))
    except ValueError:
        raise ValueError(f"{option} takes two numbers with a colon between them, not {text!r}") from None
    return left, right


def parse_bytes(text: str | None) -> int | None:
    """Parse `text`, the value of --memory, as a number of bytes."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+\.?\d*) *([MGT])(i?)B?", text.strip(), re.IGNORECASE)):
        raise ValueError(f"--memory must be a size such as 2GB, 1500MB or 4GiB, not {text!r}")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** ("MGT".index(match[2].upper()) + 2))


def parse_scale(text: str) -> int | tuple[int, ...]:
    """Parse `text`, the value of --scale, as one integer or one for each axis."""
    factors = parse_integers("--scale", text)
    return factors if len(factors) > 1 else factors[0]


def parse_periodic(text: str | None) -> bool | tuple[int, ...]:
    """Parse `text`, the value of --periodic, as `all` or a list of axes."""
    return False if text is None else text == "all" or parse_integers("--periodic", text)


def parse_factors(text: str | None) -> float | tuple[float, ...] | None:
    """Parse `text`, the value of --scale, as one real factor or one for each axis."""
    if text is None:
        return None
    try:
        factors = tuple(map(float, text.split(",")))
    except ValueError:
        raise ValueError(f"--scale must be a number such as 2.4, or one for each axis, not {text!r}") from None
    return factors if len(factors) > 1 else factors[0]


def parse_range(option: str, text: str) -> slice:
    """Parse `text`, the value of `option`, as an index or a half-open range."""
    try:
        if ":" not in text:
            return slice(int(text), int(text) + 1 or None)
        start, stop = (int(part) if part.strip() else None for part in text.split(":"))
    except ValueError:
        raise ValueError(f"{option} must be an index or a range such as 10:20, not {text!r}") from None
    return slice(start, stop)


def parse_steps(text: str) -> slice:
    """Parse `text`, the value of --steps."""
    return parse_range("--steps", text)
