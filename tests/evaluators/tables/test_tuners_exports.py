"""Tables as tuners and statisticians export them: gaps, repeats, and trials that were cut short."""

import itertools

import pytest

from evaluators.errors import InputError
from evaluators.tables import Lookup, open_table, read_table
from evaluators.tables.formats import write_table
from evaluators.tables.importers import Imported, join
from evo.backends.simulated import Simulation
from evo.cli.main import main
from evo.config.config import parse_config
from evo.session.assembly import open_benchmark, table_scheduler
from evo.strategies import strategy_class
from evo.strategies.base import Repeat


@pytest.fixture
def opened(tmp_path):
    def write_and_open(*lines, resumed=""):
        (tmp_path / "t.csv").write_text("\n".join(lines), "utf-8")
        return open_table(tmp_path / "t.csv", "loss", True, resumed)

    return write_and_open


def finals(lookup, row, count):
    last = lookup.epochs[-1]
    return [lookup.train(row, 0, last, number).metrics[last]["loss"] for number in range(count)]


@pytest.mark.parametrize(
    "word", ["NA", "n/a", "#N/A", "N.A.", "NaN", "<NA>", "None", "NULL", r"\N", "-", "—", "?", "."]
)
def test_a_word_for_missing_is_an_empty_cell(opened, caplog, word):
    lines = ["gene:opt;gene:beta;loss@1;size", "sgd;0,9;0,5;7", "adam;{0};0,4;{0}", "sgd;1;{0};8"]
    empty, spelt = (opened(*(line.format(gap) for line in lines)) for gap in ("", word))
    assert spelt.table.genes["beta"] == [0.9, None, 1.0]
    assert (spelt.digest, spelt.attributes(0)) == (empty.digest, {"size": 7})
    assert caplog.messages == [
        f"t.csv: Where column 'gene:beta' has {word!r}, the gene is inactive."
    ]


def test_any_other_word_among_numbers_is_pointed_out(opened, caplog):
    assert opened("gene:x,loss@1", "1,1", "auto,2", "3,3").table.genes["x"] == ["1", "auto", "3"]
    assert "'gene:x' has 'auto', so its numbers are text" in caplog.text


RATES = [f"{x},{lr},{x + lr}" for x in range(4) for lr in (0.1, 0.01)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["gene:x;loss@1", "512;0,5", "1.024;0,4"], "'1.024' is ambiguous"),
        (["gene:depth,loss@1", "3,1", "None,2", "NA,3"], "both 'None' and cells without a value"),
        (["gene:x,lr,loss@1", *RATES], "name it 'gene:lr'"),
    ],
)
def test_two_readings_are_refused_unless_the_search_has_begun(opened, tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        opened(*lines)
    digest = Lookup(read_table(tmp_path / "t.csv"), "loss", True).digest
    assert opened(*lines, resumed=digest).digest == digest


@pytest.mark.parametrize("name", ["gene:lr", "seed", "run_number"])
def test_rows_that_differ_by_a_gene_or_a_run_are_in_no_doubt(opened, name):
    assert len(opened(f"gene:x,{name},loss@1", *RATES).table) == (8 if ":" in name else 4)


class TestRepeats:
    HEADER = "gene:x,loss@1,seconds@1,started"
    ROWS = ("a,0.1,5,mon", "a,0.3,6,tue", "a,0.1,7,wed", "b,0.2,4,thu")

    def test_another_result_is_a_replicate_and_the_same_is_not(self, opened, caplog):
        lookup = opened(self.HEADER, *self.ROWS)
        assert sorted(finals(lookup, 0, 2)) == [0.1, 0.3]
        assert [len(lookup.table.replicates_of(row)) for row in (0, 1)] == [1, 0]
        assert "count once: 1" in caplog.text and "several results: 1" in caplog.text

    def test_the_order_of_the_rows_does_not_matter_but_each_result_does(self, opened):
        (digest,) = {
            opened(self.HEADER, *rows).digest for rows in itertools.permutations(self.ROWS)
        }
        for value in ("0.1", "0.3"):
            edited = (row.replace(value, "0.4") for row in self.ROWS)
            assert opened(self.HEADER, *edited).digest != digest

    def test_two_seeds_may_tie(self, opened):
        assert len(opened("gene:x,seed,loss@1", "a,0,0.5", "a,1,0.5").table.replicates) == 1

    def test_a_whole_curve_goes_first_and_takes_the_others_attributes(self, opened):
        lookup = opened("gene:x,loss@1,loss@2,size", "a,0.9,,70", "a,0.8,0.5,", "a,,,")
        assert (finals(lookup, 0, 1), lookup.attributes(0)) == ([0.5], {"size": 70})
        assert lookup.train(0, 0, 2, replicate=1).failed

    def test_they_outlast_joining_and_writing(self, opened, tmp_path):
        proxies = opened("arch,loss@1,proxy:p", "a,1,7", "b,1,8").table
        lookup = opened("arch,loss@1", "a,0.1", "b,0.2", "a,0.3")
        write_table(join(Imported(proxies, None), lookup.table).table, tmp_path / "t.parquet")
        assert open_table(tmp_path / "t.parquet", "loss", True).digest == lookup.digest
        assert read_table(tmp_path / "t.parquet").proxies["p"].tolist() == [7, 8]

    def test_a_strategy_that_repeats_gets_each_result_once(self, opened, tmp_path):
        class Repeating(strategy_class("random")):
            def decide(self, turn):
                for candidate in self.history.candidates:
                    if candidate.full and self.problem.may_repeat(candidate):
                        return Repeat(candidate)
                return super().decide(turn)

        opened("gene:x,loss@1", "a,1", "b,4", "a,2", "a,3")
        search = {"metric": "loss", "direction": "minimize", "budget": 9, "workers": 1}
        search["strategy"] = "random"
        config = parse_config({"search": search, "evaluator": {"table": "t.csv"}}, tmp_path, "")
        benchmark = open_benchmark(config)
        scheduler = table_scheduler(config, benchmark, Repeating)
        Simulation(scheduler, benchmark).run()
        seen = [sorted([c.value, *c.replicates.values()]) for c in scheduler.history.candidates]
        assert sorted(seen) == [[1, 2, 3], [4]]


class TestStates:
    @pytest.mark.parametrize(
        ("column", "done", "short"),
        [
            ("state", "COMPLETE", "PRUNED"),
            ("State", "TrialState.COMPLETE", "TrialState.RUNNING"),
            ("status", "Completed", "early-stopped"),
            ("pruned", "False", "True"),
            ("is_pruned", "0", "1"),
        ],
    )
    def test_a_trial_cut_short_has_no_full_result(self, opened, caplog, column, done, short):
        lookup = opened(f"gene:x,loss@9,{column}", f"1,0.5,{done}", f"2,0.1,{short}")
        assert lookup.table.genes == {"x": [1]}
        assert "1 of 2 trials were cut short" in caplog.text

    def test_it_keeps_its_earlier_epochs_and_a_failure_stays_one(self, opened):
        rows = ("1,0.9,0.5,8,COMPLETE", "2,0.7,0.7,1,PRUNED", "3,,0,2,FAIL", "1,0.2,0.2,1,PRUNED")
        lookup = opened("gene:x,loss@1,loss@9,seconds@9,state", *rows)
        assert lookup.train(1, 0, 1).metrics == {1: {"loss": 0.7}}
        assert [lookup.train(row, 0, 9).failed for row in range(3)] == [False, True, True]
        assert lookup.table.replicates is None

    def test_a_table_with_no_finished_trial_is_refused(self, opened):
        with pytest.raises(InputError, match="by column 'status', no trial ran to its end"):
            opened("gene:x,loss@1,status", "1,0.5,Stopped")


def test_a_table_that_reads_the_same_has_the_digest_that_release_0_1_stored(opened):
    stored = "25727ce34cbe163e2019d30ce224a7854bc46ed6b4684ab9b825f9617a74778b"
    assert opened("gene:x,loss@1", "1,0.5", "2,0.4", "1,0.5").digest == stored


def test_a_search_that_took_a_pruned_trial_for_a_full_one_is_not_resumed(tmp_path, capsys):
    config, table = tmp_path / "search.toml", tmp_path / "t.csv"
    config.write_text(
        "[search]\nmetric = 'loss'\ndirection = 'minimize'\nbudget = 2\nstrategy = 'random'\n"
        "[evaluator]\ntable = 't.csv'"
    )
    # Release 0.1.0 gave no more meaning to a column `state` than any release gives to `note`.
    rows = "\n1,0.5,COMPLETE\n2,0.4,PRUNED\n3,0.6,COMPLETE"
    table.write_text(f"gene:x,loss@1,note{rows}")
    assert main(["run", str(config), "--dir", str(tmp_path / "run")]) == 0
    table.write_text(f"gene:x,loss@1,state{rows}")
    for flags in ([], ["--keep-results"]):
        assert main(["resume", str(tmp_path / "run"), *flags]) == 2
        assert "--fresh" in capsys.readouterr().err
    assert main(["export", str(tmp_path / "run")]) == 0


@pytest.mark.parametrize("name", ["test_loss", "loss_test", "test/loss", "testloss"])
def test_a_test_score_by_any_name_is_not_reported_and_starts_no_search(opened, tmp_path, name):
    lookup = opened(f"gene:x,loss@1,{name}@1", "1,0.5,0.6")
    assert lookup.train(0, 0, 1).metrics == {1: {"loss": 0.5}}
    with pytest.raises(InputError, match="must not select on the test score"):
        open_table(tmp_path / "t.csv", name, True)
    begun = open_table(tmp_path / "t.csv", name, True, resumed=True)
    assert begun.train(0, 0, 1).metrics[1][name] == 0.6
