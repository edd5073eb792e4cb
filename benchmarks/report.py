"""The page of a large search: how soon it is usable, saved and live, and what watching costs.

The search is real, and its table is made up: only the size of the run matters here.
"""

import argparse
import csv
import math
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

import evo
from benchmarks import markdown
from benchmarks.browser import chromium
from evo.store.directory import RunDirectory
from evo.store.reading import read_status

JOBS = 10_000
SPARE_ROWS = 2_000
"""The table has these beyond the budget, so that the search can go on."""
EPOCHS = 27
REPEATS = 3
SECONDS_A_JOB, SECONDS_A_SPELL = 0.2, 15
SETTINGS = {"metric": "val_loss", "direction": "minimize", "strategy": "random", "workers": 32}

IS_USABLE = """return document.querySelector('[data-plot=ascent]').data
    && document.querySelector('.rows td') && performance.now()"""
HAS_CONTROLS = "return document.querySelector('[name=budget]').value && performance.now()"
HAS_EVERY_PART = "return document.querySelector('details.card') && performance.now()"
LOG_THE_SPENT = """window.shown = [];
const head = document.querySelector('[data-part=head]');
const spent = () => parseFloat(head.querySelector('.spent').textContent.replaceAll(',', ''));
const log = () => shown.push([spent(), Date.now() / 1000]);
new MutationObserver(log).observe(head, { childList: true });
"""


def large_search(folder: Path, jobs: int = JOBS) -> Path:
    """Make a run directory in which every job is a new candidate, with a full curve."""
    write_table(folder / "table.csv", jobs + SPARE_ROWS)
    return _search(folder / "run", budget=jobs).dir


def _search(run: Path, **more: Any) -> evo.Run:
    return evo.search(None, run.parent / "table.csv", dir=run, progress=False, **SETTINGS, **more)


def write_table(path: Path, rows: int) -> None:
    rng, epochs = random.Random(0), range(1, EPOCHS + 1)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        genes = ["gene:lr", "gene:width", "gene:dropout", "gene:block"]
        writer.writerow([*genes, *(f"val_loss@{epoch}" for epoch in epochs)])
        for _ in range(rows):
            lr, width = 10 ** rng.uniform(-5, -1), rng.randint(16, 512)
            dropout, block = rng.random(), rng.choice(["conv", "attention", "mixer"])
            floor = 0.1 * abs(math.log10(lr) + 3) + 4 / width + 0.1 * (block == "mixer")
            curve = [round(floor + epoch**-0.5 + rng.gauss(0, 0.01), 4) for epoch in epochs]
            writer.writerow([lr, width, dropout, block, *curve])


def until(browser: Any, script: str) -> float:
    """Wait until the page shows that, and return the seconds since it was opened."""
    deadline = time.monotonic() + 600
    while not (milliseconds := browser.execute_script(script)):
        if time.monotonic() > deadline:
            raise SystemExit(f"In ten minutes, the page did not get to: {script}")
        time.sleep(0.1)
    return float(milliseconds) / 1000


def seconds_to_open(browser: Any, address: str, script: str = IS_USABLE) -> float:
    browser.get("about:blank")
    browser.get(address)
    return until(browser, script)


def openings(browser: Any, address: str, *others: psutil.Process) -> str:
    """Return the median seconds until the page is usable, and the CPU seconds of all processes."""
    walls, cpus = [], []
    for _ in range(REPEATS):
        browser.get("about:blank")
        before = _cpu_by_process([*_processes_of(browser), *others])
        walls.append(seconds_to_open(browser, address))
        after = _cpu_by_process([*_processes_of(browser), *others])
        cpus.append(sum(seconds - before.get(pid, 0) for pid, seconds in after.items()))
    return f"{statistics.median(walls):.1f} ({statistics.median(cpus):.1f})"


@contextmanager
def serving(run: Path) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "evo", "watch", run]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().decode().strip(), psutil.Process(server.pid)
        finally:
            server.terminate()


def saved(browser: Any, run: Path, out: Path) -> Iterator[tuple[str, str]]:
    before = _children_cpu()
    command = [sys.executable, "-m", "evo", "report", run, "--out", out]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    yield "`report` takes, in CPU seconds", f"{_children_cpu() - before:.1f}"
    yield "its file has, in MB", f"{out.stat().st_size / 1e6:.1f}"
    yield "the file is usable after, in s (CPU s)", openings(browser, out.as_uri())
    began = time.process_time()
    read_status(RunDirectory.at(run))
    yield "the terminal's view reads for, in CPU ms", f"{1000 * (time.process_time() - began):.0f}"


def live(browser: Any, run: Path) -> Iterator[tuple[str, str]]:
    began = time.monotonic()
    with serving(run) as (address, server):
        seconds_to_open(browser, address, HAS_CONTROLS)
        yield "from the start of `watch` to its controls, in s", f"{time.monotonic() - began:.1f}"
        until(browser, IS_USABLE)
        yield "from the start of `watch` to its charts, in s", f"{time.monotonic() - began:.1f}"
        until(browser, HAS_EVERY_PART)
        yield "the live page is then usable after, in s (CPU s)", openings(browser, address, server)
        yield from _watched(browser, run, server)


def _watched(browser: Any, run: Path, server: psutil.Process) -> Iterator[tuple[str, str]]:
    """Go on with the search at a steady pace, watched and unwatched in turn."""
    ends: list[tuple[float, float]] = []
    has_begun, is_over = threading.Event(), threading.Event()

    def pace(event: evo.Event) -> None:
        if is_over.is_set():
            raise evo.StopSearch
        if isinstance(event, evo.JobEnded):
            has_begun.set()
            ends.append((event.spent, time.time()))
            time.sleep(SECONDS_A_JOB)

    def spell(is_watched: bool) -> tuple[float, ...]:
        """Return the seconds, the jobs, and the CPU seconds of the server and the browser."""
        (server.resume if is_watched else server.suspend)()
        time.sleep(3)
        browser.execute_script("window.shown.length = 0")
        before = reading()
        time.sleep(SECONDS_A_SPELL)
        after = reading()
        gaps[is_watched] += [b - a for (_, a), (_, b) in pairwise(ends[int(before[1]) :])]
        if is_watched:
            delays.extend(_delays(ends, browser.execute_script("return window.shown")))
        return tuple(b - a for a, b in zip(before, after, strict=True))

    def reading() -> tuple[float, ...]:
        cpus = (sum(_cpu_by_process(them).values()) for them in ([server], _processes_of(browser)))
        return ends[-1][1], len(ends), *cpus

    delays: list[float] = []
    gaps: dict[bool, list[float]] = {True: [], False: []}
    search = threading.Thread(target=_search, args=[run], kwargs={"callbacks": [pace]})
    search.start()
    try:
        has_begun.wait()
        browser.execute_script(LOG_THE_SPENT)
        spells = [spell(is_watched) for is_watched in (True, False, False, True, True, False)]
    finally:
        server.resume()
        is_over.set()
        search.join()
    watched, alone = (
        [sum(spells[n][at] for n in turns) for at in range(4)] for turns in ((0, 3, 4), (1, 2, 5))
    )
    middle, longest = statistics.median(delays), max(delays)
    yield "a result shows after, in s: median and longest", f"{middle:.1f} and {longest:.1f}"
    yield (
        "jobs a second: watched and not",
        " and ".join(f"{j / s:.3f}" for s, j, *_ in (watched, alone)),
    )
    yield (
        "the median seconds between jobs: watched and not",
        " and ".join(f"{statistics.median(gaps[is_watched]):.4f}" for is_watched in (True, False)),
    )
    yield "the server takes, of one core", f"{watched[2] / watched[0]:.1%}"
    yield "the browser takes, of one core", f"{watched[3] / watched[0]:.1%}"


def _delays(ends: list[tuple[float, float]], shown: list[list[float]]) -> Iterator[float]:
    """Yield, for each change of the page, how long the oldest result in it had been on disk."""
    for (before, _), (_, at) in pairwise(shown):
        if news := [when for spent, when in ends if spent > before + 0.05 and when < at]:
            yield at - news[0]


def _processes_of(browser: Any) -> list[psutil.Process]:
    return psutil.Process(browser.service.process.pid).children(recursive=True)


def _cpu_by_process(processes: list[psutil.Process]) -> dict[int, float]:
    seconds = {}
    for process in processes:
        with suppress(psutil.Error):
            seconds[process.pid] = sum(process.cpu_times()[:2])
    return seconds


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="a folder to keep the search in, and reuse")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        run = folder / "run" if (folder / "run").exists() else large_search(folder, args.jobs)
        with chromium() as browser:
            rows = [*saved(browser, run, Path(scratch, "report.html")), *live(browser, run)]
    print(markdown.table([f"with {args.jobs:,} jobs", ""], rows))


if __name__ == "__main__":
    main()
