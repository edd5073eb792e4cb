"""Numbers, durations and users' text, in the few characters that a view has room for."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
# In a traceback, the exception follows the indented lines of its last frame.
_RAISED = re.compile(r'^  File ".*\n(?: .*\n)*(\S.*)', re.MULTILINE)
_TEXT_OR_LONG_FLOAT = re.compile(r'"(?:\\.|[^"\\])*"|(-?\d+\.\d{7,}(?:e[-+]?\d+)?)')


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def number(value: object) -> str:
    """Six digits; but 1,234,567 and 0.00003, where an exponent would be harder to read."""
    if value is None:
        return "–"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return with_short_floats(str(value)) if isinstance(value, list | dict) else str(value)
    if 1e5 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    if 1e-6 <= abs(value) < 1e-4:
        return format(Decimal(f"{value:.6g}"), "f")
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def with_short_floats(key: str) -> str:
    """A candidate's key, for people: a drawn float has seventeen digits."""
    return _TEXT_OR_LONG_FLOAT.sub(lambda m: f"{float(m[1]):.6g}" if m[1] else m[0], key)


def named_values(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in values.items())


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table's lines. Its last column is text, and the rest are set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """The two largest units, as in "3 h 20 min"."""
    left, parts = round(seconds), list[str]()
    for name, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count} {name}")
    return " ".join(parts[:2]) or "0 s"


def one_line(text: str, limit: int = 300) -> str:
    """Text that can neither steer a terminal nor pass for a line of ours."""
    line = text[: limit + 1]
    if not line.isprintable():  # seldom so, and a report may hold 100,000 keys
        line = printable(line).replace("\n", r"\n")
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def headline(error: str | None) -> str:
    """The line of an error that says what went wrong."""
    text = (error or "").strip().partition(". Its last output:\n")[0]
    raised = _RAISED.findall(text)
    return one_line(raised[-1] if raised else text.partition("\n")[0]) or "no message"
