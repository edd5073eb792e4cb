"""Make the runs that the file of results lacks, and report them beside the peers' kept runs."""

import argparse
import multiprocessing
import os
import pkgutil
import platform
import re
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from benchmarks.arguments import seed_range
from benchmarks.runs import (
    ALL_CODE,
    REPORTING_SEEDS,
    RESULTS_FILE,
    SEARCH_CODE,
    Options,
    Results,
    Run,
    Suite,
    Trace,
    code_digest,
    search_once,
    split_method,
)

SUITES = {
    "yahpo": "yahpo:Yahpo",
    "tables": "tables:Tables",
    "transnas": "tables:TransNas",
    "noisy": "tables:Noisy",
    "fronts": "fronts:Fronts",
    "warm": "warm:WarmStarts",
    "functions": "functions:Smooth",
    "bbob": "functions:Bbob",
    "limits": "limits:Limits",
    "folds": "folds:Folds",
    "ensembles": "ensembles:Ensembles",
    "live": "live:Live",
    "objectives": "live:Objectives",
    "overhead": "overhead:Overhead",
    "fit": "fit:Fit",
    "shrink": "shrink:Shrink",
}
"""Each suite's class is loaded on use, as the peers' environments lack some of the imports."""
PAGE = RESULTS_FILE.with_name("README.md")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="+", choices=SUITES, metavar="SUITE", help=", ".join(SUITES))
    add("--seeds", type=seed_range, help="such as 0-9; by default each suite's own")
    add("--tasks", nargs="+", default=["*"], help="names of tasks, with wildcards")
    add("--split", choices=("tuning", "set-aside"), help="only the tasks of that kind")
    add("--methods", nargs="+", help="such as ladder, rea, or STRATEGY:OPTION=VALUE,OPTION=VALUE")
    add("--results", type=Path, help="a scratch file for the new runs; the page stays as it is")
    add("--report", action="store_true", help="run nothing")
    add("--peers", action="store_true", help="make the peers' missing runs, and not ours")
    add("--processes", type=int, default=2, help="searches at a time, where none is timed")
    add("--data", type=Path, default=Options.data, help="the folder of tables, surrogates and data")
    add("--machine", help="the label of timed runs; by default the cores and the processor")
    add("--device", choices=("cpu", "cuda"), default=Options.device, help="where fit trains")
    add("--weights", type=Path, help="a folder of backbones for fit, in place of the hub")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(arguments)
    options = Options(args.data.resolve(), args.device, args.weights)
    suites = [load_suite(name, options) for name in args.suites]
    try:
        plans = [(suite, _methods(suite, args), _tasks(suite, args)) for suite in suites]
    except ValueError as error:
        parser.error(str(error))
    results = Results(args.results, RESULTS_FILE) if args.results else Results(RESULTS_FILE)
    for suite, methods, tasks in plans:
        if not (tasks := list(_with_data(suite, tasks))):
            continue
        if not args.report:
            for run, trace in _search(suite, _missing(suite, methods, tasks, results, args), args):
                results.add(run, trace)
        text = report(suite, results, methods, tasks, args.seeds or REPORTING_SEEDS)
        print(f"## {suite.name}\n\n{text}\n", flush=True)
        if not args.results and all(f.exists() for t in suite.tasks for f in suite.files(t)):
            everything = (*suite.methods, *suite.other_methods)
            write_section(PAGE, suite.name, report(suite, results, everything, suite.tasks))


def load_suite(name: str, options: Options) -> Suite:
    return pkgutil.resolve_name(f"benchmarks.suites.{SUITES[name]}")(name, options)


def _methods(suite: Suite, args: argparse.Namespace) -> Sequence[str]:
    known = (*suite.methods, *suite.other_methods, *suite.peers)
    for method in args.methods or ():
        if split_method(method)[0] not in known:
            raise ValueError(f"{suite.name} has no method {method!r}; it has {', '.join(known)}")
    return args.methods or (*suite.methods, *suite.peers)


def _tasks(suite: Suite, args: argparse.Namespace) -> list[str]:
    tasks = [task for task in suite.tasks if any(fnmatchcase(task, p) for p in args.tasks)]
    if args.split:
        tasks = [task for task in tasks if (task in suite.set_aside) == (args.split != "tuning")]
    if not tasks:
        raise ValueError(f"no task of {suite.name} is chosen; it has {', '.join(suite.tasks)}")
    return tasks


def _with_data(suite: Suite, tasks: Sequence[str]) -> Iterator[str]:
    for task in tasks:
        if absent := [file for file in suite.files(task) if not file.exists()]:
            print(f"Skipped {task}: there is no {absent[0]}.", file=sys.stderr)
        else:
            yield task


def _code(suite: Suite) -> str:
    return code_digest(ALL_CODE if suite.is_timed else SEARCH_CODE)


def _this_machine() -> str:
    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.+)", info.read_text(encoding="utf-8"))
    return f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"


def _missing(
    suite: Suite,
    methods: Sequence[str],
    tasks: Sequence[str],
    results: Results,
    args: argparse.Namespace,
) -> list[Run]:
    """List the runs to make, seed by seed, so that an early stop favours no task or method."""
    planned = dict.fromkeys(
        run
        for task in tasks
        for method in methods
        if suite.is_peer(method) == args.peers
        for run in suite.plan(method, task, args.seeds or suite.seeds)
    )
    machine = (args.machine or _this_machine()) if suite.is_timed else ""
    if args.peers:
        kept = results.find(planned, "")
        runs = [run._replace(machine=machine) for run in planned if run not in kept]
    else:
        runs = [run._replace(code=_code(suite), machine=machine) for run in planned]
    return sorted((run for run in runs if run not in results.traces), key=lambda run: run.seed)


def _search(
    suite: Suite, runs: Sequence[Run], args: argparse.Namespace
) -> Iterator[tuple[Run, Trace]]:
    """Yield each run that can be made here with its trace, as it ends."""
    reasons = {run: suite.missing_library(run) for run in runs}
    for reason in sorted(set(filter(None, reasons.values()))):
        print(f"Skipped the runs that need {reason}.", file=sys.stderr)
    runs = [run for run in runs if not reasons[run]]
    search = partial(search_once, suite)
    if suite.is_timed or args.processes == 1 or len(runs) < 2:
        yield from map(search, runs)
        return
    with multiprocessing.get_context("spawn").Pool(args.processes) as pool:
        yield from pool.imap_unordered(search, runs)


def report(
    suite: Suite,
    results: Results,
    methods: Sequence[str],
    tasks: Sequence[str],
    seeds: range = REPORTING_SEEDS,
) -> str:
    """Report the runs of these methods and seeds that exist, and all the peers' kept runs."""
    wanted = dict.fromkeys(suite.peers, REPORTING_SEEDS)
    wanted = {method: seeds for method in methods if method not in wanted} | wanted
    plans = {(m, task): suite.plan(m, task, own) for m, own in wanted.items() for task in tasks}
    made = results.find((run for runs in plans.values() for run in runs), _code(suite))
    traces = {
        key: by_seed
        for key, runs in plans.items()
        if (by_seed := {run.seed: results.traces[made[run]] for run in runs if run in made})
    }
    sections = list(suite.report(traces)) if traces else []
    ours = [run for run in made.values() if run.code]
    if not ours:
        sections.append(
            f"Our side has no runs yet: `python -m benchmarks {suite.name}` makes them."
        )
    if machines := sorted({run.machine for run in ours if run.machine}):
        sections.append(f"Our side was timed on {' and '.join(machines)}.")
    if stale := sorted({run.method for run in ours if run.code != _code(suite)}):
        print(f"The code has changed since {', '.join(stale)} ran.", file=sys.stderr)
    return "\n\n".join(sections)


def write_section(page: Path, name: str, text: str) -> None:
    """Replace what the page has between `<!-- name -->` and the next `<!-- end -->`."""
    before, start, rest = page.read_text(encoding="utf-8").partition(f"<!-- {name} -->\n")
    _, end, after = rest.partition("<!-- end -->")
    if not end:
        raise SystemExit(f"{page} has no section from <!-- {name} --> to <!-- end -->.")
    page.write_text(f"{before}{start}{text}\n{end}{after}", encoding="utf-8")


if __name__ == "__main__":
    main()
