"""The scripts are POSIX shell, which starts in a millisecond."""

import base64
import gzip
import json
import os
import re
import signal

import pytest

import evo
from evaluators.check.rehearsal import Rehearsal
from evaluators.errors import ContractError, Killed, ScriptFailed, SetupError
from evaluators.integrations.command import CommandSettings
from evaluators.integrations.scripts import process
from evaluators.integrations.scripts.metrics import MetricsFile
from evaluators.job import Job, JobSpec, StopRequested, conclude
from evaluators.settings import Context
from evo.cli.main import main

LOSS = {"loss": r"val loss:? (\S+)"}


@pytest.fixture(autouse=True)
def no_signal_is_awaited_for_long(monkeypatch):
    monkeypatch.setattr(process, "SIGNAL_LAG_SECONDS", 0.01)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """One full training of a script, whose $0 is its own folder."""
    monkeypatch.chdir(tmp_path)

    def record_of(script, epochs=3, every=1, is_stopping=False, **keys):
        keys = keys if "metrics_file" in keys else {"patterns": LOSS} | keys
        settings = CommandSettings(command=["sh", "-c", script, "{out}"], **keys)
        evaluator = settings.load(Context(None, frozenset(), "loss", epochs, frozenset()))
        spec = JobSpec("key", {}, 1, "loss", 0, epochs, epochs, every, stop_or_go=True)
        job = Job(spec, record := Rehearsal(tmp_path, is_stopping), None, "cpu")
        conclude(job, evaluator.train(job))
        return record

    return record_of


def losses(record):
    return {epoch: metrics["loss"] for epoch, metrics in record.reports.items()}


def test_metrics_on_other_lines_streams_and_colours_join_their_epoch(run):
    script = r"""for n in 1 2 3; do
        echo "train 0.$n"; echo "train $n"; printf '50%%\377\r\033[32mval loss\033[0m: %s,\r\n' $n
        echo "acc ${n}0%"; done; sleep 0.05; printf 'test tensor(7.)' >&2"""
    names = {"train": r"train (\S+)", "acc": r"acc (\S+)", "test": r"test (\S+)"}
    assert run(script, patterns=LOSS | names).reports == {
        1: {"train": 1, "loss": 1, "acc": 10},
        2: {"train": 2, "loss": 2, "acc": 20},
        3: {"train": 3, "loss": 3, "acc": 30, "test": 7},
    }


def test_a_counter_places_the_reports(run):
    keys = {"patterns": LOSS | {"step": r"step (\d+)"}, "counter": "step"}
    script = 'for n in $(seq 0 100 1000); do echo "step $n/1000"; echo "val loss $n"; done'
    assert losses(run(script, 1000, 500, **keys)) == {500: 500, 1000: 1000}
    script = 'for n in 0 1 2; do echo "step $n val loss $n"; done'
    assert losses(run(script, **keys, counts_from=0)) == {1: 0, 2: 1, 3: 2}


def test_without_one_each_value_is_the_next_report(run):
    script = 'for n in 1 2 3; do echo "val loss $n"; done'
    assert losses(run(script, 25, 10)) == {10: 1, 20: 2, 25: 3}
    assert losses(run(script, epochs=1)) == {1: 3}


def test_an_early_end_counts_only_as_the_config_says(run):
    script = 'echo val loss 1; echo weights > "$0/model"'
    record = run(script, stops_early=True)
    assert (record.finished_early, (record.checkpoints[1] / "model").exists()) == (True, True)
    with pytest.raises(SetupError, match=r"after epoch 1 of 3.*stops_early = true"):
        run(script)
    with pytest.raises(ScriptFailed, match="after epoch 1 of 3"):
        run(script, stops_early=False)


ANY_LOSS = {"loss": r"loss (\S+)"}
COUNTED = {"patterns": ANY_LOSS | {"n": r"epoch (\d+)"}, "counter": "n"}


def printing(*lines):
    return "".join(f"echo '{line}'; " for line in lines) + 'touch "$0/model"'


def test_an_early_end_counts_at_its_last_value_and_not_at_a_tests(run):
    script = printing("epoch 5 loss 3", "epoch 7 loss 2", "test loss 9")
    record = run(script, 20, 5, stops_early=True, **COUNTED)
    assert (losses(record), list(record.checkpoints)) == ({5: 3, 7: 2}, [7])
    script = printing("loss 3", "loss 2", "final loss 9")
    assert losses(run(script, patterns=ANY_LOSS, stops_early=True)) == {1: 3, 2: 2}


@pytest.mark.parametrize(
    ("closing", "keys"),
    [
        (["final loss 2.1", "test loss 9", "averaged loss 8"], {}),
        (["epoch 3 loss 1"], {}),
        (["epoch 3 loss 9"], {"ends_with_summary": True}),
        (["held-out loss 9"], COUNTED),
        (["epoch 4 loss 2"], COUNTED),
    ],
)
def test_a_closing_summary_is_no_epoch_and_hides_no_metric(run, closing, keys):
    script = printing("epoch 1 loss 3", "epoch 2 loss 1", "epoch 3 loss 2", *closing, "acc 7")
    patterns = keys.get("patterns", ANY_LOSS) | {"acc": r"acc (\S+)"}
    record = run(script, **keys | {"patterns": patterns})
    assert record.reports == {1: {"loss": 3}, 2: {"loss": 1}, 3: {"loss": 2, "acc": 7}}
    assert list(record.checkpoints) == [3]


@pytest.mark.parametrize(
    ("script", "keys", "message"),
    [
        ("seq -f 'loss %g' 4", {}, "ends_with_summary"),
        ("seq -f 'loss %g' 5; sleep 500", {"ends_with_summary": True}, "pass it {epochs}"),
        ("for n in 1 2 3; do echo train loss $n; echo val loss 0.$n; done", {}, "one line an"),
        ("for n in 1 2 3; do echo train loss $n; echo test loss 0.$n; done", {}, "two kinds"),
        ("for n in 1 2 3; do echo epoch $n loss $n; echo val loss 9; done", COUNTED, "two kinds"),
        ("for n in 1 2 3; do echo epoch $n loss $n; done", COUNTED | {"counts_from": 0}, "from 1"),
    ],
)
def test_values_that_do_not_fit_the_epochs_stop_the_search(run, script, keys, message):
    with pytest.raises(SetupError, match=message):
        run(script, **{"patterns": ANY_LOSS} | keys)


@pytest.mark.parametrize("ending", ["exit 130", "exit 143", "kill $$", "kill -9 $$"])
def test_a_script_that_a_signal_ended_is_tried_again(run, ending):
    with pytest.raises(Killed):
        run(f"seq -f 'val loss %g' 3; {ending}")


@pytest.mark.parametrize("ending", ["exit 0", "exit 1", "exit 143"])
def test_a_script_that_ends_short_as_the_search_stops_was_interrupted(run, ending):
    with pytest.raises(StopRequested):
        run(f"echo val loss 1; {ending}", is_stopping=True, stops_early=True)


def test_a_result_counts_as_the_search_stops_unless_a_signal_may_have_forced_it(run):
    assert losses(run("echo val loss 1", epochs=1, is_stopping=True)) == {1: 1}
    heard, before = [], signal.signal(signal.SIGUSR1, lambda *_: heard.append(True))
    try:
        with pytest.raises(Killed, match="status 0 after a stop signal"):
            run(f"kill -USR1 {os.getpid()}; echo val loss 1", epochs=1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert heard


def test_links_lead_to_the_same_files_from_the_checkpoint(run, tmp_path):
    (tmp_path / "data").write_text("data")
    script = """echo val loss 1; cd "$0"; mkdir sub; echo weights > sub/3.pt; ln -s ../data up
        ln -s "$0/sub/3.pt" best; ln -s "$0/best" sub/again; ln -s "$0/sub" latest"""
    saved = run(script, epochs=1).checkpoints[1].rename(tmp_path / "data.d")
    texts = [(saved / name).read_text() for name in ("best", "sub/again", "latest/3.pt", "up")]
    assert texts == ["weights\n"] * 3 + ["data"]


FILE = {"metrics_file": "{out}/**/log*"}


@pytest.mark.parametrize(
    "text",
    [
        "epoch,loss,acc,name\n0,0.5,1,net18\n1,0.25,2,net18\n",
        '\ufeff"epoch";"loss";"acc"\r\n0;0,5;1\r\n\r\n1;0,25;2',
        "# by a trainer\n   epoch,   loss,  acc\n  1,  5e-1, 1\nepoch,loss,acc\n  2, .25, 2\n",
        "epoch\tloss\tacc\n0\ttensor(0.5)\tNA\n0\t\t1\n1\t0.25\t\n1\tNA\t2\n",
        '{"loss": 0.5, "acc": 1, "ok": true}\n{"note": "x"}\n{"loss": "0.25", "acc": 2}\n',
    ],
)
def test_files_as_scripts_write_them(run, tmp_path, text):
    (tmp_path / "given").write_bytes(text.encode())
    record = run('mkdir "$0/version_0"; cp given "$0/version_0/log"', 2, **FILE)
    assert record.reports == {1: {"loss": 0.5, "acc": 1}, 2: {"loss": 0.25, "acc": 2}}


def test_a_log_marks_a_missing_value_as_a_table_does(tmp_path):
    (tmp_path / "log.csv").write_text("n;loss\n1;--\n2;N.A.\n3;#N/A\n4;0,5\n")
    records = MetricsFile(tmp_path, "log.csv", "loss").new_records()
    assert list(records) == [{"n": 1}, {"n": 2}, {"n": 3}, {"n": 4, "loss": 0.5}]


def test_a_file_that_grows_by_halves_or_is_written_anew_gives_each_row_once(tmp_path):
    file, seen = MetricsFile(tmp_path, "log.csv", "loss"), []
    for text in (
        *("lo", "loss\n1\n2", "loss\n1\n25\n", "", "acc,loss\n,1\n"),
        *("acc,loss\n,1\n,25\n9,3\n", "acc,loss\n,1.0\n,25.0\n9,3.0\n8,4.5\n"),
    ):
        (tmp_path / "log.csv").write_text(text)
        seen += file.new_records()
    assert seen == [{"loss": 1}, {"loss": 25}, {"acc": 9, "loss": 3}, {"acc": 8, "loss": 4.5}]


@pytest.mark.parametrize(
    ("script", "keys", "message"),
    [
        ("seq 30; printf 'Val Loss 3'", {}, r"(?s)no line that matches.*:\n17\n.*30\nVal Loss 3$"),
        ("echo val loss 1; echo oh >&2; exit 3", {}, r"(?s)exited with status 3.*oh"),
        ("echo val loss 1,234.5", {}, "read as '1,234.5', which is not one number"),
        ("for n in 1 2 nan; do echo val loss $n; done", {}, "loss is nan at epoch 3"),
        ("echo val loss 1", {"patterns": LOSS | {"n": "n(.)"}, "counter": "n"}, "never after"),
        (r'printf "n,loss\n1,2\n2,\n3,\n4,\n" > "$0/log"', FILE, "no value in the rows after"),
        ('touch "$0/other.csv"', FILE, "wrote no .*left other.csv"),
        (r'printf "a,Loss\n1,2\n" > "$0/log"', FILE, "whose columns are a, Loss"),
        (r'printf "{\n" > "$0/log"', FILE, "one JSON object a line"),
    ],
)
def test_a_failure_says_why(run, script, keys, message):
    with pytest.raises(ContractError, match=message):
        run(script, **keys)


def search(folder, evaluator, **settings):
    defaults = {"metric": "loss", "direction": "minimize", "epochs": 9, "budget": 8}
    space = {"x": {"low": 0.0, "high": 1.0}}
    defaults |= {"dir": folder / "run", "backend": "inline", "progress": False}
    return evo.search(space, evaluator, **defaults | settings)


@pytest.mark.parametrize(
    ("evaluator", "message"),
    [
        ({"command": ["echo", "{x}", "{xx}"]}, "{xx}, which is no gene.*Did you mean 'x'"),
        ({"patterns": {"los": "(.)"}}, "no pattern for the search metric.*Did you mean 'los'"),
        ({"patterns": {"loss": "loss"}}, "has 0 groups"),
        ({"patterns": {"loss": "(loss"}}, "no regular expression"),
        ({"keeps_best": True}, 'goes with score = "best"'),
        ({"counter": "epoch"}, "needs a pattern of that name"),
        ({"metrics_file": "{out}/log.csv"}, "not both"),
        ({"patterns": {}, "metrics_file": "log.csv"}, "jobs would share it"),
        ({"patterns": {}, "metrics_file": "{out}/log.csv"}, "is not told of"),
        ({"command": ["sh", "train.sh", "{x}"], "cwd": "{out}"}, 'as "{here}/train.sh"'),
    ],
)
def test_a_slip_in_the_config_is_refused_at_once(tmp_path, monkeypatch, evaluator, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.sh").touch()
    with pytest.raises(evo.InputError, match=message):
        search(tmp_path, {"command": ["echo", "{x}"], "patterns": LOSS} | evaluator)
    assert not (tmp_path / "run").exists()


def test_a_search_starts_each_candidate_once_and_stops_the_poor_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.sh").write_text(
        'echo "$1" >> "$2/starts"\n'
        'for n in $(seq $3); do echo "{\\"loss\\": $1}" >> log.jsonl; sleep 0.02; done\n'
    )
    command = ["sh", "{here}/train.sh", "{x}", "{here}", "{epochs}"]
    run = search(tmp_path, {"command": command, "metrics_file": "{out}/log.jsonl", "cwd": "{out}"})
    starts = [float(line) for line in (tmp_path / "starts").read_text().split()]
    assert sorted(starts) == sorted(run.candidates.query("epoch > 0").x)
    assert set(run.candidates.query("epoch > 0").state) == {"stopped", "full"}
    rows = (run.best.checkpoint / "log.jsonl").read_text().splitlines()
    assert list(map(json.loads, rows)) == [{"loss": run.best.config["x"]}] * 9


@pytest.mark.parametrize(
    ("curve", "keeps_best", "is_a_checkpoint"),
    [("3 2 1", False, True), ("3 1 2", False, False), ("1 3 2", True, True)],
)
def test_what_a_script_leaves_is_no_earlier_epochs_checkpoint_unasked(
    tmp_path, curve, keeps_best, is_a_checkpoint
):
    script = f'for n in {curve}; do echo val loss $n; done; touch "$0/model"'
    keys = {"command": ["sh", "-c", script, "{out}", "{x}"], "keeps_best": keeps_best}
    run = search(tmp_path, keys | {"patterns": LOSS}, epochs=3, budget=1, score="best")
    assert (run.best.value, bool(run.best.checkpoint)) == (1, is_a_checkpoint)
    assert ((run.best.checkpoint or run.files()["out"]) / "model").exists()


def test_scripts_side_by_side_share_no_file_name(tmp_path, monkeypatch):
    project = tmp_path / "project"
    (project / "saved").mkdir(parents=True)
    (project / "saved" / "model").write_text("the user's own")
    (tmp_path / "data").write_text("3")
    (project / "train.sh").write_text(
        'echo "$1" > saved/model; echo "$1" >> log; [ $1 != 1.0 ] || exit 3\n'
        'for n in $(seq $(cat ../data)); do sleep 0.05; echo "val loss $(cat saved/model)"; done\n'
    )
    monkeypatch.chdir(project)
    keys = {"command": ["sh", "train.sh", "{x}"], "patterns": LOSS}
    settings = {"epochs": 3, "backend": "process", "workers": 2, "start": [{"x": 1.0}]}
    search(project, keys, budget=3, **settings)
    run = search(project, keys, budget=4, **settings)
    trained = run.candidates.query("epoch > 0")
    assert list(trained.value) == list(trained.x)
    assert float((run.best.checkpoint / "saved" / "model").read_text()) == run.best.value
    assert sorted(path.name for path in run.best.checkpoint.iterdir()) == ["log", "saved"]
    unfinished = run.candidates.query("state in ('stopped', 'failed')")
    logs = [float((run.files(key)["out"] / "log").read_text()) for key in unfinished.key]
    assert logs == list(unfinished.x) and 1.0 in logs
    assert (project / "saved" / "model").read_text() == "the user's own"


def test_a_secret_reaches_the_script_and_nothing_that_is_stored(tmp_path, monkeypatch, capfd):
    secrets = ["in-command-4c1e9b77", "in-variable-a2d0e5f1"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SERVICE_TOKEN", secrets[1])
    (tmp_path / "train.sh").write_text(
        'echo "got $2 and $SERVICE_TOKEN"; [ ${#2} = 19 ] || exit 2\n'
        "[ -e failed ] || { touch failed; exit 3; }; echo val loss $3\n"
    )
    command = ["sh", "train.sh", "--api-key", secrets[0], "{x}"]
    (tmp_path / "search.toml").write_text(
        "[search]\nmetric = 'loss'\ndirection = 'minimize'\nbudget = 2\nworkers = 1\n"
        "[space.genes]\nx = { low = 0.0, high = 1.0 }\n"
        f"[evaluator]\ncommand = {json.dumps(command)}\npatterns.loss = 'val loss (.+)'\n"
    )
    assert main(["run", "search.toml"]) == main(["resume", "runs/search", "--budget", "3"]) == 0
    assert main(["report", "runs/search"]) == main(["status", "runs/search"]) == 0
    assert sorted(evo.load("runs/search").candidates.state) == ["failed", "full", "full"]
    files = [tmp_path / "report.html", *(tmp_path / "runs").rglob("*")]
    shown = "".join([*capfd.readouterr(), *(f.read_text("latin-1") for f in files if f.is_file())])
    packed = re.search('data-runs="([^"]*)"', shown)[1]  # what the page holds for its charts
    shown += gzip.decompress(base64.b64decode(packed)).decode()
    assert "got <secret> and <secret>" in shown
    assert [secret for secret in secrets if secret in shown] == []


@pytest.mark.parametrize("last", [1, 2, 3])
def test_a_search_that_an_early_end_stopped_goes_on_once_it_is_told(tmp_path, last):
    script = f'for n in $(seq {last}); do echo val loss $1; sleep 0.05; done; touch "$0/model"'
    keys = {"command": ["sh", "-c", script, "{out}", "{x}"], "patterns": LOSS}
    settings = {"start": [{"x": 0.0}], "budget": 1}
    with pytest.raises(evo.SearchFailed, match="stops_early"):
        search(tmp_path, keys, **settings)
    assert not {"failed", "full"} & set(evo.load(tmp_path / "run").candidates.state)
    best = search(tmp_path, keys | {"stops_early": True}, **settings).best
    assert (best.value, best.epoch, (best.checkpoint / "model").exists()) == (0, last, True)
