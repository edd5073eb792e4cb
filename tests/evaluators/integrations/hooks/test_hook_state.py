"""What the hooks can see of the user's own objects."""

import itertools
import json
import random
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from evaluators.integrations.hooks.progress import as_json
from evaluators.integrations.hooks.state import Randomness, Snapshot, weights_of

CALLS = []


def remembers_in_a_global():
    CALLS.append(1)


def remembers_in_a_closure(counter):
    return lambda: next(counter)


class RemembersInItsClass:
    calls = 0

    def __call__(self):
        type(self).calls += 1


class RemembersInAnArray:
    def __init__(self):
        self.parts = {"self": self, "weights": [np.zeros((300, 300))]}

    def __call__(self):
        self.parts["weights"][0] += 1


@pytest.mark.parametrize(
    "thing",
    [
        remembers_in_a_global,
        remembers_in_a_closure(itertools.count()),
        RemembersInItsClass(),
        RemembersInAnArray(),
    ],
)
def test_a_change_shows_wherever_it_is_kept(thing):
    before = Snapshot(thing).digest
    assert Snapshot(thing).matches(before)
    thing()
    assert not Snapshot(thing).matches(before)


def test_what_cannot_be_read_matches_nothing():
    stream = SimpleNamespace(rows=(row for row in range(3)))
    assert not Snapshot(stream).matches(Snapshot(stream).digest)


def test_a_digest_is_the_same_in_another_process():
    built = "Snapshot([set('abcdef'), {'x': np.arange(9)}, np.array(['a', None]), np.tanh]).digest"
    imports = "import numpy as np; from evaluators.integrations.hooks.state import Snapshot"
    program = f"{imports}; print({built})"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert eval(built) == printed.strip()


def test_generators_of_every_kind_come_back_from_json():
    import torch

    own = random.Random(1), np.random.RandomState(1), np.random.default_rng(1), torch.Generator()

    def draws():
        of_torch = [torch.rand((), generator=generator).item() for generator in (None, own[3])]
        return [source.random() for source in (random, np.random, *own[:3])] + of_torch

    randomness = Randomness(Snapshot(own).generators)
    saved, expected = as_json(randomness.state()), draws()
    randomness.restore(json.loads(saved))
    assert draws() == expected


def test_a_gpus_weights_and_generator_are_read_as_plain_data():
    import torch
    from support.pretend_gpu import PretendGpu

    with PretendGpu(), mock.patch("torch.cuda.is_initialized", lambda: True):
        model = torch.nn.Linear(2, 2)
        on_the_cpu = weights_of(model).digest
        assert weights_of(model.to("cuda")).matches(on_the_cpu)
        saved, expected = as_json(Randomness().state()), torch.rand(3, device="cuda").tolist()
        Randomness().restore(json.loads(saved))
        assert torch.rand(3, device="cuda").tolist() == expected
    Randomness().restore(json.loads(saved))  # on a machine without one
