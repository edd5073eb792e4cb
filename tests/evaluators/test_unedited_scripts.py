"""The scripts are POSIX shell, which starts in a millisecond."""

import json

import pytest

import evo
from evaluators.command import CommandSettings
from evaluators.errors import ContractError
from evaluators.job import Job, JobSpec, conclude
from evaluators.rehearsal import Rehearsal
from evaluators.scripts.arguments import filled
from evaluators.scripts.logged import MetricsFile
from evaluators.settings import Context

LOSS = {"loss": r"val loss:? (\S+)"}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """One full training of a script, whose $0 is its own folder."""
    monkeypatch.chdir(tmp_path)

    def record_of(script, epochs=3, every=1, **keys):
        settings = CommandSettings(
            command=["sh", "-c", script, "{out}"], **keys or {"patterns": LOSS}
        )
        evaluator = settings.load(Context(None, frozenset(), "loss", epochs, frozenset()))
        spec = JobSpec("key", {}, 1, "loss", 0, epochs, epochs, every, stop_or_go=True)
        job = Job(spec, record := Rehearsal(tmp_path), None, "cpu")
        conclude(job, evaluator.train(job))
        return record

    return record_of


def losses(record):
    return {epoch: metrics["loss"] for epoch, metrics in record.reports.items()}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--lr", "{lr}", "optimizer.wd={opt.wd}"], ["--lr", "0.00001", "optimizer.wd=-0.5"]),
        (["{text}", "{empty}"], ["a b; $(c) '{lr}'", ""]),
        (["{sizes}", "x={on}"], ["[8,4]", "x=true"]),
        (["{on?--fast}", "{off?--slow}", "{inactive?--odd}"], ["--fast"]),
        (["-v", "--m", "{inactive}", "-q", "m={inactive}", "x", "{inactive}"], ["-v", "-q", "x"]),
        (['{"a": {lr}}', "${lr}", "{{lr}}", "{0}"], ['{"a": 0.00001}', "${lr}", "{lr}", "{0}"]),
    ],
)
def test_a_value_stays_one_argument(words, expected):
    numbers = {"lr": 1e-5, "opt.wd": -0.5, "sizes": [8, 4], "on": True, "off": False}
    assert filled(words, numbers | {"text": "a b; $(c) '{lr}'", "empty": ""}) == expected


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


def test_an_early_end_counts_as_converged_and_keeps_its_files(run, caplog):
    record = run('echo val loss 1; echo weights > "$0/model"')
    assert (record.finished_early, (record.checkpoints[1] / "model").exists()) == (True, True)
    assert "ended before" in caplog.text


def test_a_closing_summary_is_waited_for_but_a_longer_training_is_not(run, caplog):
    record = run('for n in 1 2 3 9; do echo "val loss $n"; done; sleep 0.2; touch "$0/model"')
    assert (losses(record), list(record.checkpoints)) == ({1: 1, 2: 2, 3: 3}, [3])
    assert not caplog.text
    assert losses(run("seq -f 'val loss %g' 5; sleep 500")) == {1: 1, 2: 2, 3: 3}
    assert "went on past epoch 3" in caplog.text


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
    return evo.search(space, evaluator, dir=folder / "run", backend="inline", **defaults | settings)


@pytest.mark.parametrize(
    ("evaluator", "message"),
    [
        ({"command": ["echo", "{xx}"]}, "{xx}, which is no gene.*Did you mean 'x'"),
        ({"patterns": {"los": "(.)"}}, "no pattern for the search metric.*Did you mean 'los'"),
        ({"patterns": {"loss": "loss"}}, "has 0 groups"),
        ({"patterns": {"loss": "(loss"}}, "no regular expression"),
        ({"counter": "epoch"}, "needs a pattern of that name"),
        ({"metrics_file": "{out}/log.csv"}, "not both"),
        ({"patterns": {}, "metrics_file": "log.csv"}, "jobs would share it"),
        ({"patterns": {}, "metrics_file": "{out}/log.csv"}, "is not told of"),
        ({"command": ["sh", "train.sh"], "cwd": "{out}"}, 'as "{here}/train.sh"'),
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
