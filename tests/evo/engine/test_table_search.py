"""Searches of a table: their prices, their clock, and their exact resumption."""

import pytest
from harness import wait_until, write_curves_table
from scheduler_bench import MemoryStore

import evo
from evo.backends.simulated import Simulation
from evo.config.config import parse_config
from evo.session.assembly import open_benchmark, table_scheduler
from evo.store.directory import RunDirectory
from evo.store.reading import read_trainings
from evo.strategies import STRATEGIES

TABLE = 'table = "table.csv"'


@pytest.fixture
def table(tmp_path):
    return write_curves_table(tmp_path / "table.csv")


def simulate(config, restart_every):
    benchmark, store = open_benchmark(config), MemoryStore()
    simulation, steps = Simulation(table_scheduler(config, benchmark), benchmark), 0
    while simulation.step():
        store.commit(simulation.scheduler)
        steps += 1
        if restart_every and steps % restart_every == 0:
            restored = store.restore(table_scheduler(config, benchmark))
            simulation = Simulation(restored, benchmark, simulation.now)
    store.commit(simulation.scheduler)
    return store.dump()


@pytest.mark.parametrize(("resumable", "restart_every"), [(True, 7), (False, 11)])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_search_restored_again_and_again_makes_the_same_decisions(
    table, strategy, resumable, restart_every
):
    budget = 14 if strategy == "mpenas" else 30  # each restore repeats its slow NGBoost fits
    search = {"metric": "loss", "direction": "minimize", "budget": budget, "strategy": strategy}
    data = {"search": search, "evaluator": {"table": table.name, "resumable": resumable}}
    config = parse_config(data, table.parent, "the test")
    assert simulate(config, restart_every) == simulate(config, None)


def test_after_sigkills_the_same_command_ends_as_an_unbroken_search(project):
    write_curves_table(project.folder / "table.csv", rows=3000)
    project.write(genes="", evaluator=TABLE, strategy="ladder", budget=70, workers=4)
    project.command("run", "search.toml", "--dir", "unbroken")
    jobs = "SELECT count(*) FROM jobs"
    for _ in range(3):
        before = project.query(jobs) or [(0,)]
        search = project.start()
        wait_until(lambda: project.query(jobs) > before)  # noqa: B023
        search.kill()
        search.wait()
        assert project.status().state == "interrupted"
    project.run()
    assert project.trainings() == [*read_trainings(RunDirectory.at(project.folder / "unbroken"))]


def test_cost_is_recorded_seconds_over_the_mean_and_the_clock_is_simulated(project):
    rows = ["gene:k,loss@1,loss@2,seconds@2", "a,3,1,100", "b,4,2,300"]
    (project.folder / "table.csv").write_text("\n".join(rows))
    project.write(genes="", evaluator=TABLE, budget=9).run()
    assert {r["config"]["k"]: r["cost"] for r in project.trainings()} == {"a": 0.5, "b": 1.5}
    assert project.trainings()[-1]["finished_s"] == 400


def test_a_constraint_on_an_attribute_keeps_other_rows_from_being_trained(table, tmp_path):
    arguments = {"metric": "loss", "direction": "minimize", "budget": 8, "progress": False}
    run = evo.search(
        None, table, constraints={"size": {"min": 120}}, dir=tmp_path / "a", **arguments
    )
    assert run.best.config["c"] == "c4"
    with pytest.raises(evo.InputError, match=r"no row .* meets the constraints"):
        evo.search(None, table, constraints={"size": {"min": 999}}, dir=tmp_path / "b", **arguments)


def test_another_table_is_another_search_but_a_resaved_one_is_not(project, table):
    project.write(genes="", evaluator=TABLE, budget=3).run()
    table.write_bytes(b"\xef\xbb\xbf" + table.read_bytes().replace(b"\n", b"\r\n"))
    project.run("--budget", 5)
    write_curves_table(table, rows=149)
    assert "holds a different search" in project.refusal()
