"""One file a finished run, so that an interrupted benchmark carries on where it stopped."""

import ast
import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.protocol import Run, Trace

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    # Not the system's temporary folder: that may be in memory, where commits cost nothing.
    RESULTS.mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(dir=RESULTS)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def source_digest(files: Iterable[Path]) -> str:
    """A digest of Python files that their comments and layout do not change."""
    return digest(*(ast.dump(ast.parse(file.read_bytes())) for file in sorted(files)))


@dataclass(frozen=True)
class Cache:
    """The traces of one version of a method. Those of any other version are never returned."""

    version: str
    folder: Path = RESULTS

    def _path(self, run: Run) -> Path:
        name = f"{run.seed}-{digest(self.version, run)}.json"
        return self.folder / run.method_name / run.benchmark.name / name

    def load(self, run: Run) -> Trace | None:
        path = self._path(run)
        return Trace(**json.loads(path.read_bytes())) if path.exists() else None

    def fetch(self, run: Run, search: Callable[[Run], Trace]) -> Trace:
        """The run's trace, searching for it first if it is not on disk."""
        trace = self.load(run)
        if trace is None:
            trace = search(run)
            path = self._path(run)
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial")
            partial.write_text(json.dumps(asdict(trace)), encoding="utf-8")
            partial.replace(path)
        return trace
