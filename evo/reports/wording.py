"""Numbers, durations and users' text, in the few characters that a view has room for."""

import re

from evo.reports.summary import printable

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
# In a traceback, the exception follows the indented lines of its last frame.
_RAISED = re.compile(r'^  File ".*\n(?: .*\n)*(\S.*)', re.MULTILINE)


def number(value: object) -> str:
    if value is None:
        return "–"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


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
