"""Time and memory at ten times the usual job: python -m benchmarks.growth [choices] [images] [jobs]

Each search is a program of its own with two workers, and all its processes are counted. Memory is
what they hold themselves (Linux's RssAnon): not the mapped images, which the system may drop.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from PIL import Image

import evo
from benchmarks import markdown
from benchmarks.suites import overhead as workload

FACTOR = 10
SIDE = 224
_ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).parents[1])}
_USUAL = {"direction": "minimize", "workers": 2, "progress": False}


def choices(count: int) -> None:
    space = {
        "word": {"choices": [f"word {n}" for n in range(count)]},
        "x": {"low": 0.0, "high": 1.0},
    }
    evo.search(space, _word_loss, budget=100, **_USUAL)


def _word_loss(job: Any) -> float:
    return float(len(job.config["word"]) + job.config["x"])


def jobs(count: int) -> None:
    space: dict[str, Any] = {name: {"low": 0.0, "high": 1.0} for name in workload.NUMBERS}
    space |= {name: {"choices": values} for name, values in workload.CHOICES.items()}
    evo.search(space, _instant_loss, budget=count, **_USUAL)


def _instant_loss(job: Any) -> float:
    return workload.loss(job.config)


def images(count: int) -> None:
    """From an empty cache. Each worker trains a tiny model for one epoch."""
    logging.getLogger("evoladder").setLevel(logging.ERROR)
    evaluator = {"data": "photos", "data_dir": "cache", "image_size": SIDE, "model": _tiny_model}
    evaluator |= {"proxies": [], "shift": 0, "batch_size": 32}
    evo.search({"lr": {"low": 0.01, "high": 0.1}}, evaluator, metric="val_loss", budget=2, **_USUAL)


def _tiny_model(_: object) -> Any:
    from torch import nn

    return nn.Sequential(nn.Conv2d(3, 2, 1, stride=SIDE), nn.Flatten())


def write_photos(count: int) -> None:
    rng = np.random.default_rng(0)
    for number in range(count):
        (folder := Path("photos", str(number % 2))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(folder / f"{number}.jpg")


class Job(NamedTuple):
    search: Callable[[int], None]
    least: int
    """A size at which there is little but the start-up."""
    usual: int
    prepare: Callable[[int], None] = lambda count: None


JOBS = {
    "choices": Job(choices, 10, 1_000),
    "images": Job(images, 100, 2_000, write_photos),
    "jobs": Job(jobs, 30, 500),
}


def measure(job: Job, size: int) -> tuple[float, float]:
    """CPU seconds, and the peak megabytes."""
    name = job.search.__name__
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        job.prepare(size)
        code = f"from benchmarks.growth import {name}; {name}({size})"
        program = subprocess.Popen([sys.executable, "-c", code], env=os.environ | _ENVIRONMENT)
        root, seconds, peak = psutil.Process(program.pid), {}, 0.0
        while program.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):  # one has just ended
                family = [root, *root.children(recursive=True)]
                seconds |= {process: sum(process.cpu_times()[:2]) for process in family}
                peak = max(peak, sum(map(_own_megabytes, family)))
            time.sleep(0.1)
    if program.returncode:
        raise SystemExit(f"{name}({size}) failed")
    return sum(seconds.values()), peak


def _own_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="|".join(JOBS))
    rows = []
    for name in parser.parse_args().jobs or JOBS:
        job = JOBS[name]
        sizes = (job.least, job.usual, FACTOR * job.usual)
        figures = zip(*(measure(job, size) for size in sizes), strict=True)
        for unit, (least, usual, large) in zip(("CPU s", "peak MB"), figures, strict=True):
            what = " / ".join(f"{size:,}" for size in sizes) + f" {name}"
            cells = [f"{value:,.{int(value < 100)}f}" for value in (least, usual, large)]
            holds = markdown.verdict(large <= FACTOR * usual)
            rows.append([what, unit, *cells, f"{large / usual:.1f}", holds])
    header = ["job", "", "least", "usual", "tenfold", "ratio", f"at most {FACTOR}"]
    print(markdown.table(header, rows))


if __name__ == "__main__":
    main()
