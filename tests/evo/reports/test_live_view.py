import asyncio
import io
import logging
import os
import pty
import re
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from reports_support import GENES, MARKUP, always_fail, search, train
from rich.console import Console

import evo
from evo.reports import live
from evo.reports.live import Failure, PlainLines, Progress, Tracker, dashboard
from evo.reports.wording import duration, headline, printable
from evo.store.directory import RunDirectory
from evo.store.reading import read_status

SCRIPT = f"""
import asyncio, logging, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
from reports_support import MARKUP, search, train

async def slow(job):
    logging.getLogger("evoladder").warning("Careful: " + MARKUP)
    print("from the evaluator")
    await asyncio.sleep(0.3)
    await train(job)

start = [dict(lr=0.01, depth=9, block="conv")]
search("run", slow, budget=4, start=start, progress=True)
"""


@pytest.fixture
def progress(ladder_run):
    status = read_status(RunDirectory(ladder_run.dir))
    return Progress(status, [Failure(job, "MemoryError") for job in (1, 2, 3)], 0.0, None)


def test_plain_lines_tell_of_the_best_and_of_failures_on_standard_error(tmp_path, capsys):
    start = [{"lr": 0.01, "depth": 9, "block": "conv"}]
    run = search(tmp_path, start=start, progress=True)
    out, err = capsys.readouterr()
    assert out == "" and "\x1b" not in err
    assert f"Job 1 failed: ValueError: too deep at lr 0.01: {printable(MARKUP)}\n" in err
    assert f"New best: val_loss {run.best.value:.6g}, by {run.best.key}\n" in err
    assert f"Spent {run.spent:.2f} of 6 full trainings" in err.splitlines()[-1]


def test_a_resume_does_not_repeat_old_news(tmp_path, capsys):
    search(tmp_path, start=[{"lr": 0.01, "depth": 9, "block": "conv"}])
    search(tmp_path, progress=True)
    err = capsys.readouterr().err
    assert "Best: val_loss" in err and "New best" not in err and "Job 1 failed" not in err


def test_every_failure_is_listed_or_counted(tmp_path, capsys):
    with pytest.raises(evo.SearchFailed):
        search(tmp_path, always_fail, budget=50, max_failures=20, progress=True)
    err = capsys.readouterr().err
    counted = sum(map(int, re.findall(r"(\d+) more failed", err)))
    assert counted + len(re.findall(r"Job \d+ failed", err)) == 20


def test_a_day_of_no_news_takes_few_lines(progress, capsys):
    screen = PlainLines()
    for elapsed in range(0, 86400, 5):
        screen.show(replace(progress, elapsed=elapsed))
    assert 140 < len(capsys.readouterr().err.splitlines()) < 160


@pytest.mark.parametrize(("height", "width"), [(23, 76), (10, 40), (60, 200)])
def test_the_dashboard_of_256_workers_fits(progress, height, width):
    workers = {n: f"job {n}, epoch 1 of 3: {MARKUP * 9}\nmore" for n in range(250)}
    workers |= dict.fromkeys(range(250, 256), "waiting: the budget is spent")
    busy = replace(progress, status=replace(progress.status, workers=workers))
    console = Console(file=io.StringIO(), width=width)
    console.print(dashboard(busy, height, width))
    text = console.file.getvalue()
    assert len(text.splitlines()) <= height and "\x1b" not in text
    assert text.count("Worker") + int(re.search(r"(\d+) more", text)[1]) == 256
    assert "6 waiting" in text and "MemoryError" in text


def test_no_time_left_is_guessed_from_less_than_one_training(tmp_path):
    trackers, readings = [], []

    async def evaluator(job):
        trackers.append(Tracker(RunDirectory(tmp_path)))
        readings.append(trackers[0].read())
        return job.config["lr"]

    search(tmp_path, evaluator, strategy="ladder", budget=6)
    assert any(0 < reading.status.spent < 1 for reading in readings)
    assert all((r.seconds_left is None) == (r.status.spent < 1) for r in readings)


def test_the_time_left_is_within_this_invocations_limit(tmp_path):
    readings = []

    async def evaluator(job):
        readings.append(Tracker(RunDirectory(tmp_path)).read())
        return 1.0

    search(tmp_path, evaluator, epochs=None, budget=1, time="2h")
    assert 7000 < readings[0].seconds_left <= 7200
    assert readings[0].status.workers[0].startswith("job 1")


def test_a_terminal_gets_a_dashboard_and_gets_its_cursor_back(tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200", "LINES": "40"}
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT],
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=theirs,
    ) as child:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(ours, 65536):
                shown += more
        printed = child.stdout.read().decode()
    os.close(ours)
    text = shown.decode()
    assert child.returncode == 0 and set(printed.splitlines()) == {"from the evaluator"}
    for part in ("Ladder", "Worker 0", "job 1: ValueError", f"Careful: {printable(MARKUP)}"):
        assert part in text
    assert "\x1b[2J" not in text
    assert text.rindex("\x1b[?25h") > text.rindex("\x1b[?25l")


def test_a_notebook_gets_one_output_that_is_updated(tmp_path):
    pytest.importorskip("ipykernel")
    from jupyter_client import KernelManager

    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    manager.start_kernel(cwd=tmp_path, env=os.environ | {"IPYTHONDIR": str(tmp_path)})
    client, outputs = manager.client(), []
    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        reply = client.execute_interactive(SCRIPT + "None", output_hook=outputs.append, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]["evalue"]
    first, *updates = [output for output in outputs if "display_data" in output["msg_type"]]
    assert first["msg_type"] == "display_data"
    assert {update["msg_type"] for update in updates} == {"update_display_data"}
    last = updates[-1]["content"]["data"]["text/html"]
    assert "100%" in last and "&lt;img" in last and "<img" not in last


def test_a_stalled_output_holds_up_neither_the_search_nor_its_warnings(tmp_path, monkeypatch):
    released = threading.Event()

    class Stalled(io.StringIO):
        def write(self, text):
            released.wait()

    async def warns(job):
        logging.getLogger("evoladder").warning("careful")
        await train(job)

    monkeypatch.setattr(sys, "stderr", Stalled())
    monkeypatch.setattr(live, "PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(logging.getLogger("evoladder"), "propagate", False)  # pytest's handlers
    try:
        assert search(tmp_path, warns, progress=True).state == "finished"
    finally:
        released.set()
        for thread in threading.enumerate():
            if thread.name == "live view":
                thread.join()


def test_a_closed_output_does_not_fail_the_search(tmp_path, monkeypatch):
    closed = io.StringIO()
    closed.close()
    monkeypatch.setattr(sys, "stderr", closed)
    assert search(tmp_path, progress=True).state == "finished"


def test_searches_side_by_side_leave_nothing_behind(tmp_path, capsys):
    async def both():
        settings = {"metric": "val_loss", "direction": "minimize", "epochs": 9, "budget": 3}
        settings |= {"strategy": "random"}
        await asyncio.gather(
            *(evo.search_async(GENES, train, dir=tmp_path / name, **settings) for name in "ab")
        )

    asyncio.run(both())
    assert capsys.readouterr().err.count("Searching with random") == 2
    assert not logging.getLogger("evoladder").handlers
    assert "live view" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (None, "no message"),
        ("it died of SIGKILL. Its last output:\nKeyError: 1", "it died of SIGKILL"),
        ('Traceback:\n  File "a", line 1\n    f()\n    ^^^\nOSError: one\ntwo', "OSError: one"),
        ('Traceback:\n  File "a"\nA: 1\n\nDuring:\n\nTraceback:\n  File "b"\nB: 2', "B: 2"),
        ('ne 7, in g\n    g()\n  File "a", line 2\nRecursionError: deep', "RecursionError: deep"),
    ],
)
def test_an_errors_headline(error, expected):
    assert headline(error) == expected


def test_durations_have_two_units():
    assert list(map(duration, (0.2, 59.6, 3725, 90061))) == [
        "0 s",
        "1 min 0 s",
        "1 h 2 min",
        "1 d 1 h",
    ]
