"""Read metrics from a CSV or JSON-lines file, while a script is writing it."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evaluators.errors import ContractError
from evaluators.integrations.scripts.printed import Record, number_in

_RECOGNISED_BY = 256
"""The bytes before the place reached, which show that the file has only grown."""
_CLOSING_ROWS = 2
"""Such as those of a test, after the training."""
_MISSING = ("", "na", "n/a", "none", "null")


class MetricsFile:
    """Gives each row once, whether the script appends, or writes the whole file anew."""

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
        self._separator = ","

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
        lines = (line.decode("utf-8-sig", "replace") for line in whole.splitlines())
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
            self._separator = max(",;\t", key=line.count)
        (cells,) = csv.reader([line], delimiter=self._separator, skipinitialspace=True)
        cells = [cell.strip() for cell in cells]
        if self._header in (None, cells):
            self._header = cells
            return None
        if self._separator == ";":
            cells = [re.sub(r"^([-+]?\d+),(\d)", r"\1.\2", cell) for cell in cells]
        return dict(zip(self._header or (), cells, strict=False))

    def _object(self, line: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(row := json.loads(line), dict):
                return row
        raise ContractError(f"{self._glob} must hold one JSON object a line, unlike {line!r:.120}")

    def _numbers(self, row: Mapping[str, Any], line: str) -> Iterator[tuple[str, float]]:
        for name, value in row.items():
            if not name or isinstance(value, bool) or str(value).lower() in _MISSING:
                continue
            try:
                yield name, float(value)
            except (TypeError, ValueError, OverflowError):
                if name == self._metric:
                    yield name, number_in(str(value), name, line)


def _flattened(row: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
