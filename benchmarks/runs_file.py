"""A CSV file of peers' searches, one a line. Its user says what the steps of a trace mean."""

import csv
from collections.abc import Iterable
from pathlib import Path

from benchmarks.protocol import Run, Trace

_COLUMNS = ("peer", "table", "seed", "setting", "cpu_seconds", "jobs", "trace")


class RunsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        text = path.read_text(encoding="utf-8") if path.exists() else ""
        lines = csv.DictReader(text.splitlines())
        self._lines = {(line["peer"], line["table"], int(line["seed"])): line for line in lines}

    def get(self, run: Run, setting: str) -> Trace | None:
        """Its values are the whole numbers that were kept. None if the setting was another."""
        line = self._lines.get((run.method, run.benchmark.name, run.seed))
        if not line or line["setting"] != setting:
            return None
        steps = [step.split(":") for step in line["trace"].split()]
        costs, numbers = [float(cost) for cost, _ in steps], [int(number) for _, number in steps]
        return Trace(costs, numbers, float(line["cpu_seconds"]), int(line["jobs"]))

    def put(self, run: Run, setting: str, trace: Trace, steps: Iterable[tuple[float, int]]) -> None:
        key = (run.method, run.benchmark.name, run.seed)
        text = " ".join(f"{round(cost, 3):g}:{number}" for cost, number in steps)
        fields = (*key, setting, f"{trace.cpu_seconds:.2f}", trace.jobs, text)
        self._lines[key] = dict(zip(_COLUMNS, map(str, fields), strict=True))

    def save(self) -> None:
        with self._path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, _COLUMNS, lineterminator="\n")
            writer.writeheader()
            writer.writerows(self._lines[key] for key in sorted(self._lines))
