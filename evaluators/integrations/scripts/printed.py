"""Read metrics from what a script prints."""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Mapping

from evaluators.errors import ContractError
from evaluators.redaction import redacted

Record = dict[str, float]
"""The numbers in one line or row."""

SUMMARY_WORDS = frozenset(("best", "final", "finished", "overall", "summary", "test"))

_WORD = re.compile(r"[^\W\d_]+")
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

    def __init__(self, secrets: Collection[str] = ()) -> None:
        self._secrets = secrets
        self._unfinished: dict[Hashable, bytes] = defaultdict(bytes)
        self._last: deque[str] = deque(maxlen=_LINES_KEPT)

    @property
    def tail(self) -> str:
        return "\n".join(redacted(line, self._secrets)[:_LONGEST_SHOWN] for line in self._last)

    def of(self, stream: Hashable, chunk: bytes) -> list[str]:
        *whole, rest = re.split(rb"[\r\n]", self._unfinished[stream] + chunk)
        self._unfinished[stream] = rest[-_LONGEST_LINE:]
        texts = (_COLOUR.sub("", line.decode(errors="replace")).replace("\b", "") for line in whole)
        lines = [text for text in texts if text.strip()]
        self._last += lines
        return lines

    def rest(self) -> list[str]:
        return [line for stream in list(self._unfinished) for line in self.of(stream, b"\n")]


def matched(patterns: Mapping[str, str], line: str) -> Record:
    matches = ((name, re.search(pattern, line)) for name, pattern in patterns.items())
    return {name: number_in(m[1], name, line) for name, m in matches if m and m[1] is not None}


def label_of(pattern: str, line: str) -> frozenset[str]:
    """The words that tell one kind of line from another, such as `val` and `loss`.

    They are those between the number and the one before it, and any earlier that marks a summary.
    """
    match = re.search(pattern, line)
    lead = line[: max(match.start(1), 0)].lower() if match else ""
    nearest = re.sub(r"^[a-z/]+", "", parts[-1]) if (parts := _NUMBER.split(lead))[1:] else lead
    return frozenset(_WORD.findall(nearest)) | SUMMARY_WORDS.intersection(_WORD.findall(lead))
