import pytest

from evaluators.job import is_test_metric

SECRET = """test test_loss Test_loss TEST_ACC test/loss test-acc test.f1 testAcc TestLoss loss_test
acc/test eval/test_acc metrics/test/top1 testing_error testloss test1_acc top5Test testset_auc"""
OPEN = "val_loss latest_loss contest_score attestation fastest_ms greatestAcc LATEST testers value"


@pytest.mark.parametrize("name", [*SECRET.split(), "test accuracy", "Accuracy (test)"])
def test_the_test_set_is_known_in_any_spelling(name):
    assert is_test_metric(name)


@pytest.mark.parametrize("name", OPEN.split())
def test_words_that_only_contain_the_letters_are_not(name):
    assert not is_test_metric(name)
