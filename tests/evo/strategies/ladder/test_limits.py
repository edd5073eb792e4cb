"""A limit on size, under which an even allocation is nearly the best."""

from unittest import mock

import numpy as np
import pytest

import evo

GENES = {f"layer{number}": {"low": 0.1, "high": 1.0} for number in range(10)}
NEEDS = np.linspace(0.5, 1.5, 10)
POOR_START = {name: 0.6 if number < 5 else 0.1 for number, name in enumerate(GENES)}


def widths(config):
    return np.array([config[name] for name in GENES])


def loss(config):
    return float(np.mean(NEEDS / widths(config))) + abs(config["rate"] - 0.9)


def train(job):
    return loss(job.config)


# Measuring sizes may take a share of the training's seconds, which would make the search vary.
@pytest.fixture(scope="module")
@mock.patch(
    "evo.core.budget.EpochPricing.affordable_scores", lambda _, usage, *__: 100 - usage.scored
)
def run(tmp_path_factory):
    return evo.search(
        GENES | {"rate": {"low": 0.0, "high": 1.0}},
        train,
        attributes=lambda config: {"size": float(np.mean(widths(config) ** 2))},
        constraints={"size": {"max": 0.25}},
        start=[POOR_START],
        direction="minimize",
        budget=30,
        backend="inline",
        progress=False,
        dir=tmp_path_factory.mktemp("limits"),
    )


def test_the_winner_uses_the_limit_and_is_as_good_as_the_even_allocation(run):
    assert 0.23 < np.mean(widths(run.best.config) ** 2) <= 0.25
    assert run.best.value < 1.05 * loss(
        dict.fromkeys(GENES, 0.5) | {"rate": run.best.config["rate"]}
    )


def test_the_even_allocation_is_tried_and_the_start_captures_nothing(run):
    trained = [widths(config) for config in run.jobs.query("status == 'done'").config]
    assert any(np.ptp(layers) < 1e-9 for layers in trained)
    assert sum((layers == widths(POOR_START)).sum() > 5 for layers in trained) <= 3
