"""Read an unedited script's metrics as it runs, and sort them into the job's epochs.

They come from what it prints, or from a CSV or JSON-lines file that it writes.
"""

import json
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from evaluators import csv_format
from evaluators.errors import ContractError, SetupError
from evaluators.job import Job, spec_of

Record = dict[str, float]
"""A record holds the numbers in one line or row."""

SUMMARY_WORDS = frozenset(("best", "final", "finished", "overall", "summary", "test"))

_WORD = re.compile(r"[^\W\d_]+")
_NUMBER = re.compile(
    r"(?<![\w.])[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf(?:inity)?)\b)", re.IGNORECASE
)

_RECOGNISED_BY = 256
"""If so many bytes before the place reached are unchanged, the file has only grown."""
_CLOSING_ROWS = 2
"""So many rows without the metric may follow the training, such as those of a test."""

_LINGER_SECONDS = 0.5
"""A report waits this long for the metrics that follow the search metric."""
_COUNTERS = ("epoch", "step")
_SAME_WITHIN = 1e-3

Label = frozenset[str]


def number_in(text: str, name: str, line: str) -> float:
    """Return the one number in text such as `0.25,`, `93.1%` or `tensor(0.25)`."""
    numbers = _NUMBER.findall(text)
    if len(numbers) != 1:
        raise ContractError(
            f"{name} was read as {text!r:.80}, which is not one number, from {line!r:.200}"
        )
    return float(numbers[0])


def matched(patterns: Mapping[str, str], line: str) -> Record:
    matches = ((name, re.search(pattern, line)) for name, pattern in patterns.items())
    return {name: number_in(m[1], name, line) for name, m in matches if m and m[1] is not None}


def label_of(pattern: str, line: str) -> frozenset[str]:
    """Return the words that tell one kind of line from another, such as `val` and `loss`.

    They are those between the number and the one before it, and any earlier that marks a summary.
    """
    match = re.search(pattern, line)
    lead = line[: max(match.start(1), 0)].lower() if match else ""
    nearest = re.sub(r"^[a-z/]+", "", parts[-1]) if (parts := _NUMBER.split(lead))[1:] else lead
    return frozenset(_WORD.findall(nearest)) | SUMMARY_WORDS.intersection(_WORD.findall(lead))


class MetricsFile:
    """This gives each row of a log once, whether the script appends or writes the file anew."""

    def __init__(self, folder: Path, glob: str, metric: str) -> None:
        self._folder = folder
        self._glob = glob
        self._metric = metric
        self.path: Path | None = None
        self.columns: dict[str, None] = {}
        self._rows_given = 0
        self._gap = self._longest_gap = 0
        self._start_over()

    @property
    def has_lost_the_metric(self) -> bool:
        """Whether the rows went on without it, as where pandas leaves a NaN's cell empty."""
        return self._gap > 2 * self._longest_gap + _CLOSING_ROWS

    def new_records(self, is_closed: bool = False) -> Iterator[Record]:
        for line in self._new_lines(is_closed):
            if (row := self._row(line)) is None:
                continue
            self._rows_read += 1
            if self._rows_read > self._rows_given:
                self._rows_given += 1
                self.columns |= dict.fromkeys(row)
                record = dict(self._numbers(row, line))
                if self._metric in record:
                    self._gap, self._longest_gap = 0, max(self._gap, self._longest_gap)
                else:
                    self._gap += 1
                yield record

    def _start_over(self) -> None:
        self._place = self._rows_read = 0
        self._first_line = self._before = b""
        self._header: list[str] | None = None
        self._delimiter = ","

    def _new_lines(self, is_closed: bool) -> list[str]:
        self.path = self.path or self._find()
        if self.path is None:
            return []
        try:
            with self.path.open("rb") as file:
                first_line = file.readline()
                file.seek(self._place - len(self._before))
                if (first_line, file.read(len(self._before))) != (self._first_line, self._before):
                    self._start_over()
                    file.seek(0)
                new = file.read()
        except FileNotFoundError:  # it is being replaced
            return []
        whole = new if is_closed else new[: new.rfind(b"\n") + 1]
        self._first_line = first_line
        self._place += len(whole)
        self._before = (self._before + whole)[-_RECOGNISED_BY:]
        lines = (line.decode(csv_format.ENCODING, "replace") for line in whole.splitlines())
        return [line for line in lines if line.strip()]

    def _find(self) -> Path | None:
        found = sorted(path for path in self._folder.glob(self._glob) if path.is_file())
        if len(found) > 1:
            names = ", ".join(str(path.relative_to(self._folder)) for path in found[:3])
            raise ContractError(f"metrics_file must match one file, and matches {names}")
        return found[0] if found else None

    def _row(self, line: str) -> Mapping[str, Any] | None:
        if self._header is None and line.lstrip().startswith(("{", "[")):
            return dict(_flattened(self._object(line), ""))
        if self._header is None:
            if line.startswith("#"):
                return None
            self._delimiter, self._header = csv_format.split_header(line)
        if (cells := csv_format.split_line(line, self._delimiter)) == self._header:
            return None
        if self._delimiter == ";":
            cells = [re.sub(r"^([-+]?\d+),(\d)", r"\1.\2", cell) for cell in cells]
        return dict(zip(self._header, cells, strict=False))

    def _object(self, line: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(row := json.loads(line), dict):
                return row
        raise ContractError(f"{self._glob} must hold one JSON object a line, unlike {line!r:.120}")

    def _numbers(self, row: Mapping[str, Any], line: str) -> Iterator[tuple[str, float]]:
        for name, value in row.items():
            if not name or isinstance(value, bool):
                continue
            try:
                yield name, float(value)
            except (TypeError, ValueError, OverflowError):
                if name == self._metric and not csv_format.is_missing_number(str(value)):
                    yield name, number_in(str(value), name, line)


def _flattened(row: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


@dataclass(frozen=True)
class EpochCounting:
    metric: str
    counter: str | None
    counts_from: Literal[0, 1]
    ends_with_summary: bool


class EpochReporter:
    """An epoch lasts until its counter moves or, with none, until a metric comes a second time.

    The training's last epoch is held until the script exits, as its exit status counts too.
    Raises SetupError where the values cannot be those of the search's epochs.
    """

    def __init__(self, job: Job, counting: EpochCounting) -> None:
        self._job = job
        self._metric = counting.metric
        self._counter = counting.counter if job.full_epochs > 1 else None
        self._shift = 1 - counting.counts_from
        self._expects_a_summary = counting.ends_with_summary
        self._epoch = 0 if self._counter else self._after(0)
        self._count = 0  # the counter goes on after the last epoch, where `_epoch` stays
        self._values: Record = {}
        self._due: float | None = None
        self._latest: tuple[int, Record] = (0, {})  # the last epoch that has the search metric
        self._reported: dict[int, Record] = {}
        self._seen: list[float] = []
        self._labels: dict[Label, None] = {}
        self._other_label: Label | None = None
        self._has_had_summary = False

    @property
    def has_metric(self) -> bool:
        return bool(self._seen)

    @property
    def reached(self) -> int:
        """This is the last of the job's epochs that has a value, or 0."""
        return min(self._latest[0], self._job.epochs[-1])

    @property
    def is_over(self) -> bool:
        """Whether a job that is no full training has all that it wants."""
        return self._job.epochs[-1] in self._reported.keys() - {self._job.full_epochs}

    @property
    def best(self) -> int:
        """This is the first epoch with the best value."""
        return max(self._reported, key=self._goodness)

    @property
    def ends_at_its_best(self) -> bool:
        last, limits = self._reported[self.reached], spec_of(self._job).limits
        is_feasible = all(low <= last.get(n, low) <= high for n, (low, high) in limits.items())
        return is_feasible and self.best == self.reached

    def take(self, record: Record, label: Label = frozenset()) -> None:
        """Take in a record. If a printed line holds the search metric, `label` is that line's."""
        values = {n: v for n, v in record.items() if n not in (self._counter, *_COUNTERS)}
        if self._counter and (count := record.get(self._counter)) is not None:
            if not count.is_integer():
                return  # within an epoch
            self._count = max(int(count) + self._shift, self._count)
        is_past_the_end = self._has_ended and not (self._counter and self._count == self._epoch)
        value = values.get(self._metric)
        if value is not None and self._is_outside_the_epochs(value, label, is_past_the_end):
            is_past_the_end, value = True, None
        if is_past_the_end:
            self._latest[1].update(values | self._latest[1])
            return
        if self._counter:
            self._move_to(self._count)
        elif self._metric in self._values and not values.keys().isdisjoint(self._values):
            self._move_to(self._after(self._epoch))
        self._values |= values
        if value is not None:
            self._seen.append(value)
            self._labels[label] = None
            self._latest = self._epoch, self._values
        if values and self._metric in self._values:
            self._due = self._due or time.monotonic() + _LINGER_SECONDS

    def tick(self, expected: Iterable[str]) -> None:
        """Report the epoch if it has all that is expected, or has waited long enough."""
        if self._due:
            missing = set(expected) - {*self._values, self._counter, *_COUNTERS}
            if not missing or time.monotonic() > self._due:
                self._send()

    def end(self) -> None:
        """Report the epoch reached, with whatever followed it, as a test score may."""
        self._reported[self.reached] = values = self._values | self._latest[1]
        self._job.report(self.reached, values)

    @property
    def _has_ended(self) -> bool:
        return 1 < self._job.full_epochs <= self._latest[0]

    def _is_outside_the_epochs(self, value: float, label: Label, is_past_the_end: bool) -> bool:
        """Whether a value of the search metric is a summary's, or a test's."""
        if not self._seen or self._job.full_epochs == 1:
            return False
        first, is_new = next(iter(self._labels)), label not in self._labels
        is_second = bool(self._counter) and self._count == self._latest[0]
        if (label - first) & SUMMARY_WORDS or (is_new and (is_past_the_end or is_second)):
            self._other_label = self._other_label if self._repeats(value) else label
            return True
        if self._other_label is not None:
            kinds = " and ".join(repr(" ".join(sorted(one))) for one in (first, self._other_label))
            raise SetupError(
                f"The pattern for {self._metric} matches two kinds of line, with the words "
                f"{kinds}. Make it match only the one that is meant."
            )
        if is_past_the_end:
            if self._has_had_summary or not (self._expects_a_summary or self._repeats(value)):
                raise SetupError(self._surplus_message())
            self._has_had_summary = True
        return is_past_the_end

    def _repeats(self, value: float) -> bool:
        """Whether it is the last or the best value again."""
        telling = (self._seen[-1], min(self._seen), max(self._seen))
        return math.isnan(value) or any(
            math.isclose(value, seen, rel_tol=_SAME_WITHIN) for seen in telling
        )

    def _surplus_message(self) -> str:
        full = self._job.full_epochs
        remedies = [
            f"If it trains for longer than {full} epochs, pass it {{epochs}} or set search.epochs.",
            "If it counts from 1, remove counts_from."
            if self._shift
            else "If it evaluates before training too, or several times an epoch, name its own "
            "count as `counter`.",
            f"If other lines give {self._metric} too, make the pattern match one line an epoch.",
        ]
        if not self._has_had_summary:
            remedies.append("If that was one closing summary, set ends_with_summary = true.")
        lead = f"The script gave another {self._metric} after the one of epoch {full}, its last."
        return "\n  ".join([lead, *remedies])

    def _goodness(self, epoch: int) -> float:
        goodness = spec_of(self._job).goodness(self._metric, self._reported[epoch][self._metric])
        return -math.inf if math.isnan(goodness) else goodness

    def _after(self, epoch: int) -> int:
        return min(epoch + self._job.report_every, self._job.full_epochs)

    def _move_to(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._send()
            self._epoch, self._values = epoch, {}

    def _send(self) -> None:
        is_news, self._due = self._due is not None, None
        epochs, step = self._job.epochs, self._job.report_every
        before = next(reversed(self._reported), epochs[0] - 1)
        epoch = min(self._epoch, epochs[-1])
        is_due = epoch // step > before // step or before < epoch == epochs[-1]
        if is_news and (is_due or self._epoch in self._reported):
            self._reported[epoch] = self._values
            if epoch < self._job.full_epochs:
                self._job.report(epoch, self._values)
