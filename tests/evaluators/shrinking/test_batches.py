"""The forms of the user's batches, and how samples are set aside."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from evaluators.errors import InputError
from evaluators.shrinking.batches import read, split
from evaluators.shrinking.rows import Rows

X, Y = torch.arange(400.0).view(100, 4), torch.arange(100) % 3
ONE = nn.Linear(4, 3)


class Two(nn.Module):
    def forward(self, first, second): ...


class Whole(nn.Module):
    def forward(self, batch): ...


@pytest.mark.parametrize(
    ("model", "data", "columns"),
    [
        (ONE, X, ["input_0"]),
        (ONE, (X, Y), ["input_0", "labels"]),
        (ONE, list(X.split(50)), ["input_0"]),
        (ONE, [(X.numpy(), Y.numpy())], ["input_0", "labels"]),
        (ONE, DataLoader(TensorDataset(X), 16), ["input_0"]),
        (ONE, TensorDataset(X, Y), ["input_0", "labels"]),
        (ONE, [{"input": X, "labels": Y}], ["input_0", "labels"]),
        (Two(), [(X, X)], ["input_0", "input_1"]),
        (Two(), [(X, X, Y)], ["input_0", "input_1", "labels"]),
        (Two(), [({"first": X, "second": X}, Y)], ["input_0", "input_1", "labels"]),
        (Whole(), [{"a": X, "b": X}], ["input_0", "input_1"]),
    ],
)
def test_every_sample_is_read_as_it_is(model, data, columns):
    (bucket,) = Rows.of(read(data, model, 60).batches).buckets
    order = bucket["input_0"][:, 0].argsort()
    assert list(bucket) == columns and torch.equal(bucket["input_0"][order], X)
    assert torch.equal(bucket.get("labels", Y[order.argsort()])[order], Y)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([], "no samples"),
        ([{"input": X, "lables": Y}], "'lables', which the model does not take"),
        ([(X, Y[:9])], "9 and of 100 rows"),
        ([(X, ["cat"] * 100)], "labels must be a tensor"),
        ([(X, Y), (X,)], "same things"),
        ([(X, X, Y)], "2 inputs"),
        (7, "a DataLoader or a list"),
    ],
)
def test_batches_that_cannot_be_read_are_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        read(data, ONE, 60)


def test_the_digest_knows_the_data_in_any_order_and_leaves_the_generator_alone():
    state = torch.get_rng_state()
    shuffled, changed = (DataLoader(TensorDataset(x, Y), 16, shuffle=True) for x in (X, X + 1))
    digests = [read(data, ONE, 60).digest for data in ((X, Y), shuffled, changed)]
    assert digests[0] == digests[1] != digests[2]
    assert torch.equal(state, torch.get_rng_state())


def test_copies_stay_on_one_side_and_test_samples_are_not_trained_on():
    batches = read([(X, Y), (X, Y.flip(0))], ONE, 60).batches
    parts = split(batches, {"test": read((X[:10], Y[:10]), ONE, 60).batches}, {"validation": 20})
    seen = {name: {*rows.buckets[0]["input_0"][:, 0].tolist()} for name, rows in parts.items()}
    assert (
        sorted(map(len, seen.values())) == [10, 20, 70] and len(set().union(*seen.values())) == 100
    )
