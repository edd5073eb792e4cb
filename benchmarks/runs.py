"""What the runner and its suites share: runs, their traces, and the file of results."""

import ast
import csv
import hashlib
import math
import sys
import tempfile
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from threadpoolctl import threadpool_limits

ROOT = Path(__file__).resolve().parent.parent
RESULTS_FILE = ROOT / "benchmarks" / "results.csv"
SCRATCH = ROOT / "build" / "benchmarks"
REPORTING_SEEDS = range(100)
"""The page reports these seeds. Settings are tuned on those from 100 up."""
SEARCH_CODE = ("evo/core", "evo/engine", "evo/spaces", "evo/strategies", "fidelity")
"""These folders decide what a search on a simulated clock does."""
ALL_CODE = ("evo", "evaluators", "fidelity")


class Run(NamedTuple):
    """One search of one method, named as in the file of results."""

    suite: str
    method: str
    task: str
    seed: int
    setting: str = ""
    """A peer's run is used for as long as this text, its version and options, stays the same."""
    code: str = ""
    """Any other run has the digest of the code that it measured."""
    machine: str = ""
    """A timed run names the machine."""


@dataclass(frozen=True)
class Trace:
    """A search's results, each with the cost at which it came. The suite gives both their units."""

    costs: Sequence[float]
    values: Sequence[float]
    seconds: float = 0.0
    """The search took this much CPU time, or wall time if its suite is timed."""
    jobs: int = 0
    note: str = ""

    def best_at(self, cost: float) -> float:
        """Return the lowest value up to the cost, which is infinite if there is none."""
        steps = zip(self.costs, self.values, strict=True)
        return min((value for at, value in steps if at <= cost), default=math.inf)

    def cost_to(self, target: float) -> float:
        """Return the first cost with a value that low, which is infinite if there is none."""
        steps = zip(self.costs, self.values, strict=True)
        return min((at for at, value in steps if value <= target), default=math.inf)

    def improvements(self) -> Self:
        """Keep only the steps that lower the value."""
        steps, best = {}, math.inf
        for cost, value in sorted(zip(self.costs, self.values, strict=True)):
            if value < best:
                steps[round(cost, 3)] = best = value
        return replace(self, costs=list(steps), values=list(steps.values()))


Traces = Mapping[tuple[str, str], Mapping[int, Trace]]
"""A report gets the traces by method and task, and then by seed."""


@dataclass(frozen=True)
class Options:
    """These flags of the runner reach the suites. `--help` explains them."""

    data: Path = Path("../shared")
    device: str = "cpu"
    weights: Path | None = None


@dataclass(frozen=True)
class Suite(ABC):
    """A comparison of methods on tasks. To add one, subclass this and list it in `__main__`."""

    name: str
    options: Options

    tasks: ClassVar[Sequence[str]]
    set_aside: ClassVar[Collection[str]] = ()
    """No constant of ours is chosen on these tasks."""
    methods: ClassVar[Sequence[str]] = ("ladder",)
    """These methods are measured again whenever the code changes."""
    other_methods: ClassVar[Sequence[str]] = ()
    """So are these, but they run only when `--methods` names them."""
    peers: ClassVar[Collection[str]] = ()
    """These methods' runs are made once, with `--peers`, and kept."""
    seeds: ClassVar[range] = range(5)
    is_timed: ClassVar[bool] = False
    """A timed suite's results depend on the machine, so its searches run one at a time."""

    @abstractmethod
    def search(self, run: Run) -> Trace:
        """Make the run. This may be called in another process."""

    @abstractmethod
    def report(self, traces: Traces) -> Iterator[str]:
        """Yield paragraphs and tables of Markdown."""

    def is_peer(self, method: str) -> bool:
        return split_method(method)[0] in self.peers

    def plan(self, method: str, task: str, seeds: range) -> list[Run]:
        """List the method's runs on the task, which are none if it does not apply there."""
        setting = self.setting(method, task) if self.is_peer(method) else ""
        return [Run(self.name, method, task, seed, setting) for seed in seeds]

    def setting(self, peer: str, task: str) -> str:
        """Name the version and the options under which the peer's runs are kept."""
        return ""

    def files(self, task: str) -> Sequence[Path]:
        """List the data without which the task is skipped."""
        return ()

    def missing_library(self, run: Run) -> str | None:
        """Name a library that the run needs and this environment lacks."""
        return None


def search_once(suite: Suite, run: Run) -> tuple[Run, Trace]:
    """Make a run on one thread, so that its result does not depend on the number of cores."""
    with threadpool_limits(1):
        trace = suite.search(run)
    print(f"{run.method} on {run.task}, seed {run.seed}: {trace.seconds:.1f} s", file=sys.stderr)
    return run, trace


@cache
def code_digest(folders: Sequence[str], root: Path = ROOT) -> str:
    """Hash the Python files in the folders, but not their comments, docstrings or layout."""
    digest = hashlib.sha256()
    for file in sorted(file for folder in folders for file in (root / folder).rglob("*.py")):
        digest.update(ast.dump(_WithoutDocstrings().visit(ast.parse(file.read_bytes()))).encode())
    return digest.hexdigest()[:8]


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


class Results:
    """Finished runs, in a CSV file with one search a line. A trace's steps are `cost:value`.

    Args:
        path: The file to read and to add to.
        peers: Another file, of which only the peers' runs are read.
    """

    def __init__(self, path: Path, peers: Path | None = None) -> None:
        self._path = path
        self.traces = {run: trace for run, trace in _read(peers) if not run.code} if peers else {}
        self.traces |= _read(path)

    def add(self, run: Run, trace: Trace) -> None:
        """Append the run at once, so that an interrupted benchmark goes on where it stopped."""
        self.traces[run] = trace
        steps = zip(trace.costs, trace.values, strict=True)
        text = " ".join(f"{round(cost, 3):g}:{value:.8g}" for cost, value in steps)
        with self._path.open("a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            if not file.tell():
                writer.writerow([*Run._fields, "seconds", "jobs", "trace", "note"])
            writer.writerow([*run, f"{trace.seconds:.2f}", trace.jobs, text, trace.note])

    def find(self, planned: Iterable[Run], code: str) -> dict[Run, Run]:
        """Map each planned run that has been made to its line of the file.

        One figure never mixes versions of ours. A method's runs are those of `code` if it has any,
        and else those of the last code that was measured, on the last machine.
        """
        ours = [run for run in self.traces if run.code]
        versions = {
            (run.suite, run.method): (run.code, run.machine)
            for run in sorted(ours, key=lambda run: run.code == code)
        }
        made = {
            run._replace(code="", machine=""): run
            for run in self.traces
            if not run.code or versions[run.suite, run.method] == (run.code, run.machine)
        }
        return {run: made[run] for run in planned if run in made}


def _read(path: Path) -> Iterator[tuple[Run, Trace]]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    for suite, method, task, seed, *version, seconds, jobs, trace, note in csv.reader(lines[1:]):
        steps = [tuple(map(float, step.split(":"))) for step in trace.split()]
        costs, values = [cost for cost, _ in steps], [value for _, value in steps]
        run = Run(suite, method, task, int(seed), *version)
        yield run, Trace(costs, values, float(seconds), int(jobs), note)


@cache
def split_method(method: str) -> tuple[str, dict[str, Any]]:
    """Split `asha:eta=4,first=1` into the method's name and its options, which are TOML."""
    name, _, options = method.partition(":")
    return name, tomllib.loads(f"options = {{{options}}}")["options"]


def methods_in(traces: Traces) -> list[str]:
    return list(dict.fromkeys(method for method, _ in traces))


def tasks_in(traces: Traces) -> list[str]:
    return list(dict.fromkeys(task for _, task in traces))


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    # The system's temporary folder may be in memory, where commits would cost nothing.
    SCRATCH.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=SCRATCH)
