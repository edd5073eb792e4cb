"""Read metrics from what a script prints."""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping

from evaluators.errors import ContractError

Record = dict[str, float]
"""The numbers in one line or row."""

_LINES_KEPT = 15
_LONGEST_SHOWN = 200
_LONGEST_LINE = 1 << 16
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_NUMBER = re.compile(
    r"(?<![\w.])[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf(?:inity)?)\b)", re.IGNORECASE
)


def number_in(text: str, name: str, line: str) -> float:
    """The one number in text such as `0.25,`, `93.1%` or `tensor(0.25)`."""
    numbers = _NUMBER.findall(text)
    if len(numbers) != 1:
        raise ContractError(
            f"{name} was read as {text!r:.80}, which is not one number, from {line!r:.200}"
        )
    return float(numbers[0])


class Lines:
    """Splits each stream into lines as a terminal would show them, and keeps the last few."""

    def __init__(self) -> None:
        self._unfinished: dict[Hashable, bytes] = defaultdict(bytes)
        self._last: deque[str] = deque(maxlen=_LINES_KEPT)

    @property
    def tail(self) -> str:
        return "\n".join(self._last)

    def of(self, stream: Hashable, chunk: bytes) -> Iterator[str]:
        *whole, rest = re.split(rb"[\r\n]", self._unfinished[stream] + chunk)
        self._unfinished[stream] = rest[-_LONGEST_LINE:]
        for line in whole:
            text = _COLOUR.sub("", line.decode(errors="replace")).replace("\b", "")
            if text.strip():
                self._last.append(text[:_LONGEST_SHOWN])
                yield text

    def rest(self) -> Iterator[str]:
        for stream in list(self._unfinished):
            yield from self.of(stream, b"\n")


def matched(patterns: Mapping[str, str], line: str) -> Record:
    matches = ((name, re.search(pattern, line)) for name, pattern in patterns.items())
    return {name: number_in(m[1], name, line) for name, m in matches if m and m[1] is not None}
