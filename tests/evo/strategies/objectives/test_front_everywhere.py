"""The front, in every view of a search."""

import csv
import io
import json
import re
from dataclasses import replace

import pytest
from rich.console import Console
from trade_offs import GENES, gain_of, size_of

import evo
from evo.cli.main import main
from evo.reports.choice import chosen, conditions_in
from evo.reports.live import PlainLines, Tracker, dashboard
from evo.reports.page.verdicts import Judge
from evo.reports.record import read_record
from evo.store.directory import RunDirectory

HOSTILE = '"><b>entrants'
OBJECTIVES = {"gain": "maximize", "size": "minimize", HOSTILE: "minimize"}


def train(job):
    entrants = round(job.config["y"]) + job.seed % 100 / 1e4
    return {"gain": gain_of(job.config), HOSTILE: entrants, "test_gain": 0.0}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return evo.search(
        GENES,
        f"{__file__}:train",
        attributes=f"{__file__}:size_of",
        objectives=OBJECTIVES,
        strategy="random",
        budget=25,
        backend="inline",
        progress=False,
        dir=tmp_path_factory.mktemp("front"),
    )


@pytest.fixture
def command(run, capsys):
    def output(name, *flags):
        assert main([name, str(run.dir), *map(str, flags)]) == 0
        return capsys.readouterr().out

    return output


def test_status_lists_it(run, command):
    assert 3 < len(run.front) < 21
    status = json.loads(command("status", "--json"))
    assert status["objectives"] == OBJECTIVES
    assert [member["values"] for member in status["front"]] == [m.values for m in run.front]
    lines = re.findall(r"^ +#(\d+) +(\S+)", command("status"), re.MULTILINE)
    assert lines == [(str(m.candidate), f"{m.value:.6g}") for m in run.front]


def test_export_and_the_frames_mark_it_with_every_objective(run, command):
    expected = {member.key: member.values for member in run.front}
    rows = csv.DictReader(io.StringIO(command("export", "--front")))
    assert {row["key"]: {n: float(row[n]) for n in OBJECTIVES} for row in rows} == expected
    for frame in (run.candidates, run.jobs.query("replicate == 0")):
        assert len(frame) == 25
        marked = frame[frame["front"]].set_index("key")[list(OBJECTIVES)]
        assert marked.to_dict("index") == expected


def test_the_live_view_shows_its_reach_and_its_newcomers(run, capsys):
    progress, console = Tracker(RunDirectory(run.dir)).read(), Console(width=200)
    console.print(dashboard(progress, 20, 200))
    assert re.search(f"Front +{len(run.front)} candidates: gain .* to", capsys.readouterr().out)
    lines = PlainLines()
    lines.show(replace(progress, status=replace(progress.status, front=run.front[:-1])))
    lines.show(progress)
    assert re.findall("New on the front: .* by (.*)", capsys.readouterr().err) == [
        run.front[-1].key
    ]


def test_the_report_has_a_chart_for_each_other_objective_and_lists_the_front(
    run, command, tmp_path
):
    command("report", "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<b>entrants" not in page and page.count('data-plot="front"') == 2
    (listed,) = re.findall(r'<section class="card front">(.*?)</section>', page, re.DOTALL)
    numbers = re.findall(r'data-candidate="(\d+)"', listed)
    assert list(map(int, numbers)) == [member.candidate for member in run.front]


def test_the_look_up_says_who_keeps_a_candidate_off_it(run):
    record = read_record(RunDirectory(run.dir))
    told = {it.id: Judge(record, run.state).why(it) for it in record.history.candidates}
    assert all(told.pop(member.candidate).endswith("is on the front.") for member in run.front)
    sizes = run.candidates["size"]
    assert told and all(sizes[int(re.search(r"#(\d+)", told[n])[1])] <= sizes[n] for n in told)


def test_confirm_retrains_all_of_it_or_both_its_ends(run, command):
    ends = evo.confirm(run.dir, top=2, seeds=2)
    assert [result.key for result in ends] == [run.front[0].key, run.front[-1].key]
    assert ends[0].objectives["size"] == (size_of(run.best.config)["size"],) * 2
    assert len(set(ends[0].objectives[HOSTILE])) == 2
    numbers = re.findall(r"^ *#(\d+) ", command("confirm", "--seeds", 1), re.MULTILINE)
    assert numbers == [str(member.candidate) for member in run.front]
    assert evo.load(run.dir).front == run.front


def choose(run, name=None, *limits):
    return chosen(RunDirectory(run.dir), name, conditions_in(limits))


def test_a_candidate_is_chosen_by_name_or_as_the_best_under_limits(run):
    it, trained = run.front[2], run.candidates
    assert choose(run) == run.best
    assert choose(run, it.key) == choose(run, f"#{it.candidate}") == it
    assert choose(run, None, "size <= .5").value == trained.query("size <= .5")["gain"].max()
    assert choose(run, None, "size<5e-1 and size>0") == choose(run, None, "size<=.5", "size>0")
    least = trained.query("gain >= .5")["size"].min()
    assert choose(run, None, "gain>=.5").values["size"] == least


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["99"], "no candidate '99'"),
        ([None, "size"], "in quotes"),
        ([None, "size<=5ms"], "a plain number"),
        ([None, "sise<1"], "Did you mean 'size'"),
        ([None, "size<0"], "has size < 0: size runs from"),
        ([None, "test_gain>=0"], "test metric"),
    ],
)
def test_a_choice_that_fails_says_why(run, arguments, message):
    with pytest.raises(evo.InputError, match=message):
        choose(run, *arguments)
