import pytest

from evaluators.errors import InputError
from evaluators.tables import Lookup, Run, read_table

TABLE = """\
arch,val_acc@1,val_acc@2,val_acc@4,train_loss@2,test_acc@4,seconds@1,seconds@4,proxy:a,proxy:b,\
seconds:proxies,params,note
good,10,20,40,0.5,39,3,8,1.5,inf,2,7,fine
fails,11,,41,0.6,,,4,,2.5,,9,
untimed,12,22,inf,,,,,,,4,,
"""


@pytest.fixture
def lookup(tmp_path):
    def open_table(text=TABLE, metric="val_acc", resumable=True):
        (tmp_path / "table.csv").write_text(text)
        return Lookup(read_table(tmp_path / "table.csv"), metric, resumable)

    return open_table


def test_a_resumed_run_reports_and_pays_for_the_added_epochs(lookup):
    metrics = {2: {"val_acc": 20, "train_loss": 0.5}, 4: {"val_acc": 40}}
    assert lookup().train(0, 1, 4) == Run(metrics, reached=4, seconds=5, failed=False)


def test_a_separate_schedule_reports_its_end_and_pays_for_all(lookup):
    assert lookup(resumable=False).train(1, 1, 4) == Run({4: {"val_acc": 41}}, 4, 4, False)


def test_a_missing_or_infinite_value_fails_the_run_there(lookup):
    assert lookup().train(1, 0, 4) == Run({1: {"val_acc": 11}}, reached=2, seconds=2, failed=True)
    assert lookup().train(2, 2, 4) == Run({}, reached=4, seconds=3, failed=True)


def test_missing_times_follow_the_rows_last_or_else_the_mean(lookup):
    assert [lookup().seconds(row, 0, 2) for row in range(3)] == [4, 2, 3]
    assert lookup().unit_seconds == 6
    untimed = lookup("arch,val_acc@1,val_acc@4\na,1,2\n")
    assert (untimed.mean_seconds(1), untimed.unit_seconds) == (0.25, 1)


def test_scores_and_attributes_are_the_finite_numbers(lookup):
    table = lookup()
    assert [table.scores(row) for row in range(3)] == [({"a": 1.5}, 2), ({"b": 2.5}, 0), ({}, 4)]
    assert table.attributes(0) == {"params": 7, "test_acc@4": 39}


def test_the_metric_is_found_in_any_case_and_reported_as_spelt(lookup):
    assert lookup(metric="Val_Acc").train(0, 0, 1).metrics == {1: {"Val_Acc": 10}}


@pytest.mark.parametrize(
    ("text", "metric", "message"),
    [
        (TABLE, "val_ac", r"Did you mean 'val_acc'\? It has: train_loss, val_acc\.$"),
        (TABLE, "TEST_acc", "must not select on the test score"),
        (TABLE, "params", "names no epoch. Rename it"),
        ("arch,train_acc@1,test_acc@1\na,1,2\n", "val_acc", "only test scores.*--join"),
        ("arch,val_acc@1,val_acc@2\na,1,\n", "val_acc", "'val_acc@2' has no value"),
        ("arch,val_acc@1,seconds@1\na,1,0\n", "val_acc", "every training time is 0"),
        ("arch,val_acc@1,val_acc@2,seconds@1,seconds@2\na,1,2,9,8\n", "val_acc", "add them up"),
    ],
)
def test_a_metric_that_cannot_be_searched_is_refused(lookup, text, metric, message):
    with pytest.raises(InputError, match=message):
        lookup(text, metric)


def test_the_digest_follows_results_and_not_their_order(lookup):
    header, *rows = TABLE.splitlines()
    assert lookup("\n".join([header, *reversed(rows)])).digest == lookup().digest
    for old, new in (("good,10", "good,15"), ("39,3,8", "39,3,9"), ("good", "other")):
        assert lookup(TABLE.replace(old, new)).digest != lookup().digest
