"""What the summary and the report say, and how readably."""

import json
import os
import random
import re
import subprocess

import pytest
from harness import EVOLADDER
from reports_support import report, search

import evo
from evo.cli.main import main
from evo.reports.wording import number, with_short_floats

X = {"x": {"low": 0.0, "high": 1.0}}


@pytest.fixture
def status(capsys):
    def read(run, *flags):
        assert main(["status", str(run.dir), *flags]) == 0
        return capsys.readouterr().out

    return read


def curves(shape, noise=0.0):
    async def train(job):
        rng = random.Random(job.seed)
        for epoch in job.epochs:
            job.report(epoch, val_loss=job.config["x"] + shape(epoch) + rng.gauss(0, noise))

    return train


@pytest.mark.parametrize(
    ("shape", "noise", "score", "is_suggested"),
    [
        (lambda epoch: (epoch - 10) ** 2 / 400, 0.0, "last", True),
        (lambda epoch: (epoch - 10) ** 2 / 400, 0.05, "last", True),
        (lambda epoch: (epoch - 10) ** 2 / 400, 0.0, "best", False),
        (lambda epoch: 1 / epoch, 0.0, "last", False),
        (lambda epoch: 0, 0.0, "last", False),
        (lambda epoch: 1 / epoch**2, 0.1, "last", False),
    ],
)
def test_the_best_epoch_is_suggested_only_where_leaders_turn_back(
    tmp_path, status, shape, noise, score, is_suggested
):
    run = search(tmp_path, curves(shape, noise), X, epochs=30, score=score)
    assert ('score = "best"' in status(run)) == is_suggested


def test_a_lucky_best_is_not_recommended(tmp_path, status):
    async def train(job):
        rng = random.Random(job.seed)
        for epoch in job.epochs:
            luck = 0.3 * (job.config["x"] == 0.25 and epoch == 20)
            job.report(epoch, val_loss=job.config["x"] - luck + rng.gauss(0, 0.04))

    run = search(tmp_path / "run", train, X, epochs=20, budget=12, start=[{"x": 0.25}, {"x": 0.0}])
    assert run.best.config == {"x": 0.25}
    assert run.recommended.config["x"] < 0.1 and 0 < run.recommended.chance <= 1
    assert re.search(r"Recommend +\{.*\nExpect +val_loss .* ± .*chance of \d+%", status(run))
    assert json.loads(status(run, "--json"))["recommended"]["key"] == run.recommended.key
    assert "may be luck" in report(tmp_path / "report.html", run.dir).replace("&#39;", "'")


def test_a_strategy_that_finds_its_rungs_misleading_is_heard(tmp_path, status):
    class Model:
        summary = {"misleading": [1, 3], "first_epoch": 9, "trust": {"good": 0.4, "bad": -0.8}}  # noqa: RUF012

    class Wary(evo.Strategy):
        def decide(self, turn):
            if not self.models:
                return evo.Wait("fitting") if turn.fitting else evo.Fit("model")
            return evo.Train(turn.enrol(self.breeder.random(1, turn.rng)[0]), 9)

        def fitter(self, fit, rng):
            return Model

    run = search(tmp_path / "run", strategy=Wary)
    page = report(tmp_path / "report.html", run.dir)
    assert "up to epoch 3 misled" in status(run) and "up to epoch 3 misled" in page
    bars = re.findall(r'<i class="(\w+)" style="width: ([\d.]+)%', page)
    assert (bars[0], bars[2]) == (("positive", "25.0"), ("negative", "50.0"))


def test_rejections_are_not_listed_as_failures(tmp_path):
    limits = {"attributes": dict, "constraints": {"x": {"max": 0.3}}}
    run = search(tmp_path / "run", curves(lambda _: 0), X, **limits)
    page = report(tmp_path / "report.html", run.dir)
    assert "rejected" in set(run.jobs.status)
    assert "No job has failed" in page and "ruled out by a constraint, at no cost" in page


def test_where_no_gene_stands_out_the_report_says_so(tmp_path):
    async def together(job):
        return float(job.config["a"] != job.config["b"])

    genes = {name: {"choices": [0, 1]} for name in "abcd"}
    run = search(tmp_path / "run", together, genes, epochs=1, budget=16)
    page = report(tmp_path / "report.html", run.dir)
    assert "No gene stands out" in page and ">0%" not in page


@pytest.mark.parametrize(
    ("value", "text"),
    [
        *((1234567.0, "1,234,567"), (-250000, "-250,000"), (3e-5, "0.00003"), (2024, "2024")),
        *((0.1 + 0.2, "0.3"), (1e308, "1e+308"), (True, "True"), ([1 / 3], "[0.333333]")),
    ],
)
def test_numbers_are_readable(value, text):
    assert number(value) == text


def test_a_key_loses_the_long_tails_of_its_floats_but_not_of_its_texts():
    key = '{"lr":0.0031234567890123,"tag":"v1.23456789","wd":1.23456789012e-07}'
    assert with_short_floats(key) == '{"lr":0.00312346,"tag":"v1.23456789","wd":1.23457e-07}'


@pytest.mark.parametrize("strategy", ["ladder", "mpenas", "rea"])
def test_the_largest_floats_are_results_like_any_other(tmp_path, status, strategy, recwarn, caplog):
    async def huge(job):
        for epoch in job.epochs:
            job.report(epoch, val_loss=random.Random(job.seed + epoch).choice([1.7e308, -1e308, 1]))

    run = search(tmp_path / "run", huge, X, strategy=strategy, start=[{"x": 0.5}], budget=8)
    evo.confirm(run.dir, huge, top=2, seeds=4)
    texts = status(run) + report(tmp_path / "report.html", run.dir).partition("<main>")[2]
    assert run.state == "finished" and not re.search(r"\s[-+]?(inf|nan)\b", texts)
    assert ([str(warning.message) for warning in recwarn], caplog.text) == ([], "")


@pytest.mark.parametrize(
    ("redirection", "status", "said"),
    [(">&-", 0, ""), (">/dev/full", 3, "No space left"), ("2>/dev/full", 0, "")],
)
def test_an_output_that_is_closed_full_or_narrow_gives_no_traceback(
    project, redirection, status, said
):
    project.write(
        "def train(job): return 1", genes='x = { choices = ["学"] }', budget=1, backend="inline"
    )
    for command in ("run search.toml --dir run", "status run", "export run"):
        done = subprocess.run(
            f"{EVOLADDER} {command} {redirection}",
            shell=True,
            cwd=project.folder,
            env=os.environ | {"PYTHONIOENCODING": "latin-1"},
            capture_output=True,
        )
        output = (done.stdout + done.stderr).decode()
        assert (done.returncode, "Traceback" in output, said in output) == (status, False, True)
    assert project.status().state == "finished"
    assert ("学" in output) == (redirection == "2>/dev/full")  # an export is always UTF-8
