import asyncio
import html
import json
import random
import re
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import combinations
from types import SimpleNamespace

import pytest
from harness import ROOT
from reports_support import GENES, MARKUP, data_in, report, scores, search, train, verdicts_in

import evo
from evo.cli.main import main
from evo.core.candidate import Candidate
from evo.core.history import History
from evo.reports.page import findings
from evo.reports.page.diagrams import ancestry, architecture_diagrams, arrange, traits
from evo.reports.page.findings import gene_effects, proxy_standings
from evo.reports.record import Record, read_record
from evo.reports.wording import printable
from evo.spaces import SpaceSettings, build_space
from evo.spaces.builtin import NAMES
from evo.store.directory import RunDirectory
from evo.store.settings import StoredConfig

pytestmark = pytest.mark.xdist_group("reports")


def record_of(run):
    return read_record(RunDirectory(run.dir))


def ascent_in(page):
    """Return each feasible full training's value, by what had been spent as it ended."""
    columns = data_in(page)["columns"]
    rows = zip(columns["state"], columns["spent"], columns["value"], strict=True)
    return dict(sorted((spent, value) for state, spent, value in rows if state == "full"))


def test_the_ascent_ends_at_the_best_and_the_cost_spent(ladder_run, page_of):
    page = page_of(ladder_run.dir).read_text()
    ascent = ascent_in(page)
    assert min(ascent.values()) == ladder_run.best.value
    assert data_in(page)["spent"] == pytest.approx(ladder_run.spent)
    jobs = ladder_run.jobs  # one worker, so jobs end in their order
    found = jobs[(jobs.key == ladder_run.best.key) & (jobs.to_epoch == 9)].job.item()
    assert min(ascent, key=ascent.get) == pytest.approx(jobs[jobs.job <= found].cost.sum())


def test_an_infeasible_result_is_never_the_best_so_far(tmp_path):
    start = [{"lr": 10**-2.5, "depth": 8, "block": "conv"}]
    run = search(tmp_path / "run", budget=12, start=start, constraints={"memory": {"max": 4}})
    assert run.candidates.value.min() < run.best.value
    page = report(tmp_path / "r.html", run.dir)
    assert min(ascent_in(page).values()) == run.best.value
    why = verdicts_in(page)[0]["why"]
    assert why == "Ruled out by a constraint: memory is 8, over its limit of 4."


def test_verdicts_follow_constraints_that_a_resume_changed(tmp_path):
    def size(config):
        return {"size": config["depth"]}

    def whys(**constraints):
        start = [{"lr": 0.01, "depth": 8, "block": "conv"}]
        settings = {"attributes": size, "start": start, "constraints": constraints}
        run = search(tmp_path / "run", budget=4, **settings)
        verdicts = verdicts_in(report(tmp_path / "r.html", run.dir))
        return run, [verdicts[id_]["why"] for id_ in sorted(verdicts)]

    run, tight = whys(size={"max": 3})
    rejected = run.candidates[run.candidates.key.isin(run.jobs.query("status == 'rejected'").key)]
    first = rejected.candidate.min()
    assert tight[0] == "Ruled out by a constraint: size is 8, over its limit of 3."
    assert tight[first].startswith("Ruled out by a constraint: size is")
    _, loose = whys(size={"max": 9})
    assert loose[0].startswith("Fully trained") and loose[first] == "Never trained."
    run, unmet = whys(watts={"max": 9})
    assert run.best is None and unmet[0].endswith("watts was never reported.")


def test_the_funnel_counts_each_rung_and_has_the_fits_errors(table_run):
    done = table_run.jobs[table_run.jobs.status == "done"]
    proposed, *rungs = findings.funnel(record_of(table_run))
    assert proposed.count == len(table_run.candidates)
    for rung in rungs:
        assert rung.count == done[done.to_epoch >= rung.epoch].key.nunique()
    assert any(rung.mae is not None for rung in rungs)


def test_the_funnel_counts_those_who_passed_a_rung_without_stopping(large_run):
    assert {rung.count for rung in findings.funnel(record_of(large_run))} == {len(large_run.jobs)}


def test_the_gene_and_the_proxy_that_decide_the_result_lead(table_run, large_run):
    effects = {effect.gene: effect for effect in gene_effects(record_of(large_run)).rows}
    assert list(effects) == ["lr", "block", "width", "dropout"]
    assert effects["dropout"].share < 0.01 < 0.3 < effects["lr"].share
    low, high = map(float, effects["lr"].best.split(" to "))
    assert low < 1e-3 < high
    knows, noise = proxy_standings(record_of(table_run)).rows
    assert (knows.proxy, knows.correlation) == ("knows", pytest.approx(1))
    assert abs(noise.correlation) < 0.7 and knows.trust > abs(noise.trust)


def test_failures_that_differ_in_a_number_are_one_group(failed_run):
    (group,) = findings.error_groups(record_of(failed_run), "failed")
    assert failed_run.jobs.error.nunique() == len(group.attempts) == len(failed_run.jobs) > 1
    assert group.headline.startswith("RuntimeError: no data for job")


def test_every_candidate_has_a_verdict(ladder_run, page_of):
    verdicts, candidates = verdicts_in(page_of(ladder_run.dir).read_text()), ladder_run.candidates
    assert {id_: v["state"] for id_, v in verdicts.items()} == candidates.state.to_dict()
    stopped = candidates[candidates.state == "stopped"].iloc[-1]
    jobs = ladder_run.jobs
    rivals = jobs[(jobs.status == "done") & (jobs.to_epoch == stopped.epoch)].value
    why = verdicts[stopped.candidate]["why"]
    assert why.startswith(f"Stopped at epoch {stopped.epoch}, with val_loss {stopped.value:.6g}")
    assert f"place {(rivals < stopped.value).sum() + 1} of {len(rivals)} " in why


def record_in(space):
    return Record(SimpleNamespace(config=StoredConfig(space={"name": space})), [], [], {})


@pytest.mark.parametrize("space", NAMES)
def test_every_space_is_drawn_without_overlap(space):
    record = record_in(space)
    sample, rng = build_space(SpaceSettings(name=space)).sample, random.Random(0)
    for _ in range(40):
        entry = Candidate(0, "", sample(rng))
        diagrams = architecture_diagrams(record, entry)
        assert diagrams and len(traits(record, entry)) > 1
        for diagram in diagrams:
            assert all(diagram.nodes[u].row < diagram.nodes[v].row for u, v in diagram.edges)
            for a, b in combinations(arrange(diagram).boxes, 2):
                assert a.top != b.top or abs(a.x - b.x) > (a.width + b.width) / 2


def test_a_cells_drawing_has_its_wiring():
    record = record_in("nb201")
    arch = "|nor_conv_3x3~0|+|none~0|none~1|+|skip_connect~0|avg_pool_3x3~1|none~2|"
    (cell,) = architecture_diagrams(record, Candidate(0, arch, {"arch": arch}))
    assert {(cell.nodes[u].label, cell.nodes[v].label) for u, v in cell.edges} == {
        *(("input", "conv 3x3"), ("conv 3x3", "sum 1"), ("sum 1", "avg pool 3x3")),
        *(("avg pool 3x3", "output"), ("input", "skip"), ("skip", "output")),
    }


def test_a_long_ancestry_is_cut_to_the_nearest():
    entries = [Candidate(n, "", {}, parents=(n - 1, n - 2)[:n]) for n in range(5000)]
    diagram = ancestry(Record({}, History(None, (), entries), [], {}), entries[-1])
    assert sorted(diagram.nodes) == list(range(4987, 5000))
    assert all(diagram.nodes[u].row < diagram.nodes[v].row for u, v in diagram.edges)


def test_users_text_is_escaped_and_nothing_is_fetched(ladder_run, failed_run, page_of):
    page = page_of(ladder_run.dir, failed_run.dir).read_text()
    assert printable(MARKUP) in html.unescape(page)
    assert "<img src=x" not in page and "<b>run" not in page and "\x1b" not in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"#", "data:"}


def test_replicates_are_shown_beside_the_best_and_count_nowhere(ladder_run, page_of, tmp_path):
    copy = shutil.copytree(ladder_run.dir, tmp_path / "copy")
    evo.confirm(copy, {"function": train, "proxies": scores}, top=1, seeds=2)
    before, after = page_of(ladder_run.dir).read_text(), report(tmp_path / "r.html", copy)
    assert "with 2 fresh seeds" in after and "fresh seed" not in before
    assert verdicts_in(after) == verdicts_in(before)
    assert all(data_in(after)[name] == data_in(before)[name] for name in ("columns", "spent"))
    charts = ("curves", "timeline", "predictions")
    assert all(data_in(after)["parts"][name] == data_in(before)["parts"][name] for name in charts)


def test_a_running_search_is_reported_and_so_is_a_killed_one(tmp_path):
    pages = []

    async def evaluator(job):
        if not pages:
            pages.append(await asyncio.to_thread(report, tmp_path / "r.html", tmp_path / "run"))
            shutil.copytree(tmp_path / "run", tmp_path / "killed")
        return 1.0

    search(tmp_path / "run", evaluator, GENES, epochs=None, budget=2)
    assert verdicts_in(pages[0])[0]["state"] == "running"
    killed = report(tmp_path / "r.html", tmp_path / "killed")
    assert verdicts_in(killed)[0]["state"] == "interrupted"


def test_runs_with_one_name_are_told_apart_and_other_metrics_get_other_axes(tmp_path):
    async def evaluator(job):
        return 1.0

    dirs = [tmp_path / name / "run" for name in "abc"]
    for folder, metric in zip(dirs, ["loss", "loss", "error"], strict=True):
        search(folder, evaluator, epochs=None, budget=2, metric=metric)
    page = report(tmp_path / "r.html", *dirs, dirs[0])
    assert re.findall(r"</i>(\w/run)</summary>", page) == ["a/run", "b/run", "c/run"]
    assert re.findall(r"<h2>By (\w+)", page) == ["loss", "error"]


def test_ten_thousand_jobs_fit_in_ten_megabytes(large_run, page_of):
    page = page_of(large_run.dir)
    assert page.stat().st_size < 10e6
    assert len(verdicts_in(page.read_text())) == 10_000


@pytest.mark.parametrize(
    ("run", "out", "message"),
    [
        ("missing", "old.html", "there is no search"),
        ("run", "old.html", "is no report of evoladder's"),
        ("run", "run/search.db", "ends in .html"),
        ("run", "folder.html", "Not a regular file"),
        ("run", "old.html/below.html", "cannot write"),
    ],
)
def test_bad_input_changes_nothing(run, out, message, empty_run, tmp_path, capsys):
    shutil.copytree(empty_run.dir, tmp_path / "run")
    (tmp_path / "old.html").write_text("old")
    (tmp_path / "folder.html").mkdir()
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert main(["report", str(tmp_path / run), "--out", str(tmp_path / out)]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_write_that_fails_midway_keeps_the_old_report(ladder_run, empty_run, page_of, tmp_path):
    out = tmp_path / "report.html"
    out.write_bytes(old := page_of(empty_run.dir).read_bytes())
    ended = subprocess.run(
        [sys.executable, "-B", "-m", "evo", "report", ladder_run.dir, "--out", out],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000)),
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 2 and "File too large" in ended.stderr
    assert list(tmp_path.iterdir()) == [out] and out.read_bytes() == old


def test_the_secrets_that_a_release_stored_are_not_shown(tmp_path, capsys):
    formats, secret = ROOT / "tests/evo/store/formats", "4c1e9b77-a2d0e5f1"
    (database,) = sorted((formats / "format-3").rglob("search.db"))[:1]
    shutil.copytree(database.parent, run := tmp_path / "run")
    command = ["env", f"WANDB_API_KEY={secret}", "train"]
    with closing(sqlite3.connect(run / "search.db")) as db, db:
        for name, value in (("config", {"command": command}), ("identity", " ".join(command))):
            change = (
                "UPDATE search SET value = json_set(value, '$.evaluator', json(?)) WHERE name = ?"
            )
            db.execute(change, [json.dumps(value), name])
        error = f"cannot log in with {secret}"
        db.execute("UPDATE search SET value = json_quote(?) WHERE name = 'message'", [error])
        db.execute("UPDATE attempts SET error = ? WHERE status = 'failed'", [error])
    page = report(tmp_path / "report.html", run)
    assert main(["status", str(run)]) == 0
    shown = page + str([verdicts_in(page), data_in(page)]) + capsys.readouterr().out
    assert "cannot log in" in shown and secret not in shown
