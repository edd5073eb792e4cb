"""The scripts here are POSIX shell, to show that nothing of Python is needed."""

import json
import signal
import subprocess
import sys
import time

import psutil
import pytest
from harness import wait_until

import evo
from evaluators.check import check_evaluator
from evaluators.errors import ContractError
from evaluators.integrations.scripts import process as programs
from evo.cli.main import main

COUNTER = r"""
read -r job
field() { printf %s "$job" | sed -nE "s/.*\"$1\": \"?([^\",}]*).*/\1/p"; }
total=0
[ "$(field checkpoint)" = null ] || total=$(cat "$(field checkpoint)/total")
for epoch in $(seq "$(field first_epoch)" "$(field last_epoch)"); do
    total=$((total + epoch))
    printf '50%%|##\377'; echo "@evoladder report $epoch value=$total"
    mkdir "$(field save_to)/$epoch"; echo $total > "$(field save_to)/$epoch/total"
    echo "@evoladder save"
    # after each epoch
done
"""


@pytest.fixture(autouse=True)
def no_signal_is_awaited_for_long(monkeypatch):
    monkeypatch.setattr(programs, "SIGNAL_LAG_SECONDS", 0.01)


def check_script(script, epochs=9):
    return check_evaluator(["sh", "-c", script], {"x": 1}, epochs=epochs)


def test_a_script_reports_saves_resumes_and_stops(capfd):
    assert check_script(COUNTER) == []
    assert "50%|##" in capfd.readouterr().err


def test_the_job_and_the_arguments_arrive_as_text(tmp_path):
    text = f"$(touch {tmp_path}/ran); 'é\"\n"
    script = (
        f'cat > {tmp_path}/job; printf %s "$0" > {tmp_path}/word; echo @evoladder report 1 value=1'
    )
    check_evaluator(["sh", "-c", script, text], {"name": text})
    assert json.loads((tmp_path / "job").read_text())["config"] == {"name": text}
    assert (tmp_path / "word").read_text() == text
    assert not (tmp_path / "ran").exists()


def test_a_script_may_converge_and_end_without_a_newline():
    assert check_script(r"printf '@evoladder report 1 value=2e-3\r\n@evoladder finish'") == []


def test_a_child_that_keeps_the_pipe_open_does_not_hold_up_the_job(tmp_path):
    check_script(f"sleep 600 & echo $! > {tmp_path}/pid; echo @evoladder report 1 value=1", 1)
    child = psutil.Process(int((tmp_path / "pid").read_text()))
    assert child.is_running()
    child.kill()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 0.5", "printed no report"),
        ("echo @evoladder report 1 value=1; exit 3", "exited with status 3"),
        ("kill -9 $$", "was ended: Killed"),
        ("echo @evoladder report 1 value=0,5", "'value=0,5' in a report should be name=number"),
        ("echo @evoladder report 1 value=NaN", "value is nan"),
        ("echo @evoladder report value=1", "is not understood"),
        ("echo @evoladder report 0 value=1", "epoch 0 was reported"),
        ("echo @evoladder save", "print a report first"),
        ("echo @evoladder report 1 value=1; echo @evoladder save", "no folder for epoch 1"),
        pytest.param(COUNTER + "echo @evoladder save", "epoch 1 was saved twice", id="twice"),
    ],
)
def test_a_broken_script_is_told_why(script, message):
    with pytest.raises(ContractError, match=message):
        check_script(script)


@pytest.fixture
def search(tmp_path):
    def arguments(script=COUNTER, command='["sh", "train.sh"]', settings=""):
        (tmp_path / "train.sh").write_text(script)
        (tmp_path / "search.toml").write_text(
            f"[search]\ndirection = 'maximize'\nstrategy = 'random'\nepochs = 4\nbudget = 1\n"
            f"workers = 1\nmax_failures = 1\n{settings}\n"
            f"[space.genes]\nx = {{ low = 1, high = 9 }}\n[evaluator]\ncommand = {command}\n"
        )
        return ["run", str(tmp_path / "search.toml"), "--dir", str(tmp_path / "run")]

    return arguments


@pytest.mark.parametrize(
    ("command", "message"),
    [('"sh train.sh"', 'write it as ["sh", "train.sh"]'), ('["sh train.sh"]', "not on the PATH")],
)
def test_a_command_as_one_string_is_refused(search, capsys, command, message):
    assert main(search(command=command)) == 2
    assert message in capsys.readouterr().err


def test_a_failure_shows_the_scripts_last_output(search, capsys):
    assert main(search("echo 'no such data set' >&2; exit 3")) == 1
    assert "no such data set" in capsys.readouterr().err


def test_a_script_that_a_signal_ended_goes_on_and_its_links_stay_whole(search, tmp_path):
    script = COUNTER.replace(
        '    echo "@evoladder save"',
        """    to=$(field save_to); echo notes > "$to/notes"
        ln -s "$to/$epoch/total" "$to/$epoch/best"; ln -s ../notes "$to/$epoch/notes"
        echo "@evoladder save"; [ -e once ] || { touch once; exit 143; }""",
    )
    assert main(search(script)) == 0
    best = evo.load(tmp_path / "run").best
    texts = [(best.checkpoint / name).read_text() for name in ("best", "notes")]
    assert (best.value, texts) == (10, ["10\n", "notes\n"])


def has_ended(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_timeout_ends_the_script_and_its_children(search, tmp_path):
    assert main(search("sleep 600 & echo $! > pid; wait", settings="timeout = 2")) == 1
    assert has_ended(tmp_path / "pid")


def test_a_killed_search_without_workers_takes_the_script_and_its_children_along(search, tmp_path):
    script = "sleep 0.2; sleep 600 & echo $! > draft; mv draft pid; wait"
    arguments = search(script, settings='backend = "inline"')
    with subprocess.Popen([sys.executable, "-m", "evo", *arguments]) as process:
        wait_until((tmp_path / "pid").exists)
        process.kill()
    wait_until(lambda: has_ended(tmp_path / "pid"), 30)


def test_a_stopped_search_goes_on_from_the_scripts_checkpoint(search, tmp_path, capsys):
    pause = "[ $epoch != 2 ] || { echo $$ > pid; until [ -e go ]; do sleep 0.05; done; }"
    arguments = search(COUNTER.replace("# after each epoch", pause), settings="grace = 1")
    with subprocess.Popen([sys.executable, "-m", "evo", *arguments]) as process:
        while not (tmp_path / "pid").exists() and process.poll() is None:
            time.sleep(0.05)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert has_ended(tmp_path / "pid")

    (tmp_path / "go").touch()
    assert main(arguments) == 0
    capsys.readouterr()
    main(["export", str(tmp_path / "run"), "--format", "json"])
    stopped, resumed = json.loads(capsys.readouterr().out)
    assert stopped["status"] == "interrupted"
    assert resumed["from_epoch"] > 0
    assert resumed["value"] == 1 + 2 + 3 + 4
