import enum
import random
from collections import Counter

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.spatial.distance import pdist

import evo
from evaluators.errors import InputError
from evo.api import config_of
from evo.config.doubts import refuse_doubts
from evo.spaces import SpaceSettings, build_space, narrowings, table_space
from evo.strategies.breeding import Breeder


def space_of(name=None, **genes):
    return build_space(SpaceSettings(name=name, genes=genes))


def stepped(low, high, step, **more):
    return {"low": low, "high": high, "step": step, **more}


@pytest.mark.parametrize(
    ("gene", "values"),
    [
        (stepped(16, 64, 16), [16, 32, 48, 64]),
        (stepped(1, 8, 3), [1, 4, 7]),
        (stepped(0, 0.5, 0.1), [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]),
        (stepped(-1, 1, 0.5), [-1.0, -0.5, 0.0, 0.5, 1.0]),
        (stepped(0.1, 0.7 - 0.4, 0.1), [0.1, 0.2, 0.3]),
        (stepped(1, 25, 8, log=True), [1, 9, 17, 25]),
        (stepped(3, 3, 2), [3]),
    ],
)
def test_sampling_and_breeding_give_just_the_steps(gene, values):
    space, rng = space_of(x=gene), random.Random(0)
    assert repr(sorted({space.sample(rng)["x"] for _ in range(300)})) == repr(values)
    parents = [{"x": values[-1]}]
    for breed in (Breeder(space, ()).mutants, Breeder(space, ()).offspring):
        assert repr(sorted(child.config["x"] for child in breed(parents, 99, rng))) == repr(
            values[:-1]
        )


def test_steps_are_equally_likely_unless_the_scale_is_logarithmic():
    space, rng = space_of(a=stepped(0, 30, 10), b=stepped(8, 4096, 8, log=True)), random.Random(0)
    configs = [space.sample(rng) for _ in range(2000)]
    assert list(Counter(c["a"] for c in configs).values()) == pytest.approx([500] * 4, abs=60)
    assert np.median([c["b"] for c in configs]) == pytest.approx(128, rel=0.2)


def test_a_typed_value_must_lie_on_a_step():
    space = space_of(p=stepped(0, 1, 0.1), q={"choices": [1], "when": {"p": [0.3]}})
    assert space.validate({"p": 0.1 + 0.2, "q": 1}) == {"p": 0.3, "q": 1}
    with pytest.raises(InputError, match=r"in steps of 0\.1"):
        space.validate({"p": 0.25})


@pytest.mark.parametrize(
    ("genes", "message"),
    [
        ({"x": stepped(0, 1, 0)}, "above 0"),
        ({"x": stepped(0.0, 1.0, 5)}, "more than the range"),
        ({"x": stepped(0.0, 1e9, 1e-9)}, "floating point"),
        ({"x": {"choices": [1, 2], "step": 1}}, "low and high"),
        (
            {"x": stepped(0, 20, 10), "y": {"choices": [1], "when": {"x": {"min": 3, "max": 7}}}},
            "never has",
        ),
    ],
)
def test_a_senseless_step_is_refused(genes, message):
    with pytest.raises(ValidationError, match=message):
        SpaceSettings(genes=genes)


@pytest.mark.parametrize(
    ("old", "new", "keeps"),
    [
        (stepped(16, 64, 16), stepped(8, 128, 8), True),
        (stepped(16, 64, 16), {"low": 16, "high": 64}, True),
        (stepped(0, 1, 0.1), {"low": 0.0, "high": 1.0}, True),
        ({"low": 0, "high": 1}, stepped(0, 1, 1), True),
        ({"choices": [16, 48]}, stepped(16, 64, 16), True),
        (stepped(16, 64, 16), stepped(16, 112, 48), False),
        (stepped(16, 64, 16), stepped(8, 72, 16), False),
        ({"low": 16, "high": 64}, stepped(16, 64, 16), False),
        ({"low": 0.0, "high": 1.0}, stepped(0, 1, 0.5), False),
        (stepped(0, 2, 1), stepped(0, 2, 0.5), False),
    ],
)
def test_a_run_resumes_only_with_steps_that_keep_its_candidates(old, new, keeps):
    found = narrowings(SpaceSettings(genes={"x": old}), SpaceSettings(genes={"x": new}))
    assert (found == []) == keeps


class Act(enum.StrEnum):
    RELU = "relu"


@pytest.mark.parametrize(
    ("name", "gene", "words"),
    [
        ("p", {"low": 0, "high": 1}, "only the integers 0 and 1"),
        ("tilt", {"low": -1, "high": 1}, "only the integers -1 to 1"),
        ("reg_lambda", {"low": 0, "high": 10}, "low = 0.0"),
        ("trees", {"low": 10, "high": 1e3}, "takes floats"),
        ("shape", {"choices": [(3, 3), (5, 5)]}, "would arrive as"),
        ("stem", {"choices": [{"kernel": (3, 3)}]}, "would arrive as"),
        ("act", {"choices": list(Act)}, "would arrive as 'relu'"),
        ("lr", {"choices": [0.1, "1e-3"]}, "as text"),
        ("bias", {"choices": ["True", "False"]}, "not booleans"),
    ],
)
def test_a_gene_with_two_readings_is_refused_unless_the_run_has_it(name, gene, words):
    config = config_of({name: gene}, min, {"direction": "minimize"}, "search")
    with pytest.raises(InputError, match=f"{name!r} .*{words}"):
        refuse_doubts(config)
    refuse_doubts(config, config.as_stored())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"metric": "Test/loss"}, "search.metric: .*test metric"),
        ({"constraints": {"accTest": {"min": 0}}}, "constraints: .*test metric"),
        ({"warm_start": {"path": "old", "metric": "loss_test"}}, "warm_start: .*test metric"),
        ({"warm_start": "old", "strategy": "rea"}, "warm_start: rea ignores it"),
        ({"strategy": "random"}, "near: random ignores it"),
    ],
)
def test_so_is_a_test_metric_or_a_setting_without_effect(settings, words):
    genes = {"x": {"low": 0.0, "high": 1.0, "near": 0.5}}
    config = config_of(genes, min, {"direction": "minimize"} | settings, "search")
    with pytest.raises(InputError, match=words):
        refuse_doubts(config)
    refuse_doubts(config, config.as_stored())


def test_ordinary_genes_are_not_refused(tmp_path):
    genes = {
        "layers": {"low": 1, "high": 2},
        "flag": stepped(0, 1, 1),
        "dropout": {"low": 0, "high": 0.5},
        "share": {"low": 0, "high": 1.0},
        "decay_epochs": {"low": 1, "high": 30},
        "width": {"choices": (16, 32)},
        "lr": {"choices": np.logspace(-4, -1, 4)},
        "size": {"choices": ["1", "2", "auto"]},
        "shape": {"choices": [[3, 3], None]},
        "odd": stepped(1, 10, 2),
        "python": {"choices": ["3.9", "3.10"], "text": True},
    }
    here = {"dir": tmp_path, "backend": "inline"}
    run = evo.search(genes, lambda job: 0, direction="minimize", budget=1, **here)
    assert run.best.config["python"] in ("3.9", "3.10")


def test_missing_genes_are_drawn_so_that_the_given_ones_count():
    space = space_of(
        "nb201",
        block={"choices": [f"b{n}" for n in range(5000)]},
        depth={"low": 1, "high": 1000, "when": {"block": ["b7", "b8"]}},
        drop={"low": 0.0, "high": 1.0, "when": {"depth": {"min": 999}}},
        heads={"choices": [2, 4], "when": {"block": ["b8"]}},
        groups={"choices": [2, 4], "when": {"block": ["b9"]}},
        lr={"low": 0.0, "high": 1.0},
    )
    drawn = [space.complete({"drop": 0.5, "heads": 4}, random.Random(n)) for n in range(20)]
    assert all(space.validate(config) == config for config in drawn)
    assert {(c["block"], c["drop"], c["heads"]) for c in drawn} == {("b8", 0.5, 4)}
    assert len({c["lr"] for c in drawn}) == len({c["arch"] for c in drawn}) == 20
    assert space.complete(drawn[0], random.Random(99)) == drawn[0]
    with pytest.raises(InputError, match="no value of 'block'"):
        space.complete({"heads": 2, "groups": 2}, random.Random(0))
    with pytest.raises(InputError, match="Did you mean 'heads'"):
        space.complete({"haeds": 2}, random.Random(0))


def test_on_a_table_the_missing_genes_come_from_an_allowed_row():
    columns = {"a": [1, 1, 1, 2], "b": ["x", "y", "z", "x"]}
    space = table_space(None, None, columns, np.array([True, True, False, True]))
    assert {space.complete({"a": 1}, random.Random(n))["b"] for n in range(20)} == {"x", "y"}
    with pytest.raises(InputError, match="no row"):
        space.complete({"b": "z"}, random.Random(0))


def test_very_many_choices_take_few_columns_and_stay_apart():
    names = [f"n{number}" for number in range(10_000)]
    rows = space_of(name_={"choices": names}).encode([{"name_": name} for name in names])
    assert rows.shape[1] <= 200 and len(np.unique(rows, axis=0)) == len(names)
    distances = pdist(rows[::11], "cityblock")
    assert distances.min() >= 1.5 and distances.max() == 2
