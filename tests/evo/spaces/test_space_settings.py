import random
import re

import numpy as np
import pytest
from pydantic import ValidationError

from evaluators.errors import InputError
from evo.spaces import SpaceSettings, build_space, narrowings

CELL = "+".join(["|sep_conv_3x3~0|skip_connect~1|"] * 4)
OTHER_CELL = CELL.replace("sep", "dil")
GENES = {
    "block": {"choices": ["conv", "attention"]},
    "heads": {"choices": [8, 2, 4], "when": {"block": ["attention"]}},
    "width": {"low": 16, "high": 512, "log": True},
    "lr": {"low": 1e-4, "high": 1e-1, "log": True},
}


def space_of(name=None, **genes):
    return build_space(SpaceSettings(name=name, genes=genes))


def samples(space, count=2000):
    rng = random.Random(0)
    return [space.sample(rng) for _ in range(count)]


def test_samples_respect_types_bounds_scales_and_conditions():
    configs = samples(space_of(**GENES))
    assert all(("heads" in config) == (config["block"] == "attention") for config in configs)
    assert all(type(config["width"]) is int and 16 <= config["width"] <= 512 for config in configs)
    assert all(1e-4 <= config["lr"] <= 1e-1 for config in configs)
    assert np.median([config["width"] for config in configs]) == pytest.approx(90, rel=0.15)
    assert np.median([config["lr"] for config in configs]) == pytest.approx(3.2e-3, rel=0.25)


def test_an_integers_bounds_are_as_likely_as_its_middle():
    values = [config["n"] for config in samples(space_of(n={"low": 0, "high": 2}))]
    assert np.bincount(values) / len(values) == pytest.approx([1 / 3] * 3, abs=0.04)


def test_conditions_chain_and_combine():
    space = space_of(
        a={"choices": ["x", "y"], "when": {"depth": {"min": 3}}},
        b={"choices": [0, 1], "when": {"a": "y", "depth": {"max": 3}}},
        depth={"low": 2, "high": 4},
    )
    assert {space.key(config) for config in space.configs()} == {
        '{"depth":2}',
        '{"a":"x","depth":3}',
        '{"a":"y","b":0,"depth":3}',
        '{"a":"y","b":1,"depth":3}',
        '{"a":"x","depth":4}',
        '{"a":"y","depth":4}',
    }


def test_the_longest_allowed_chain_of_conditions_works():
    chain = {f"g{i}": {"choices": [1], "when": {f"g{i - 1}": [1]}} for i in range(1, 1000)}
    assert [len(config) for config in space_of(g0={"choices": [0, 1]}, **chain).configs()] == [
        1,
        1000,
    ]


def test_true_is_not_one_and_none_is_a_value():
    space = space_of(x={"choices": [True, 1, None]}, y={"choices": ["on"], "when": {"x": [True]}})
    keys = [space.key(config) for config in space.configs()]
    assert keys == ['{"x":true,"y":"on"}', '{"x":1}', '{"x":null}']


def test_python_values_become_what_the_database_gives_back():
    space = space_of(shape={"choices": [(3, np.int64(3))]}, n={"low": np.int64(4), "high": 4})
    config = samples(space, 1)[0]
    assert repr(config) == "{'n': 4, 'shape': [3, 3]}"
    config["shape"].append(0)
    assert samples(space, 1)[0]["shape"] == [3, 3]


def test_neither_the_order_of_genes_nor_storing_them_changes_a_search():
    stored = SpaceSettings(genes=dict(reversed(GENES.items()))).model_dump_json()
    assert samples(build_space(SpaceSettings.model_validate_json(stored)), 20) == samples(
        space_of(**GENES), 20
    )


def test_l1_on_the_encoding_is_the_genes_distance():
    base = {"block": "attention", "heads": 2, "width": 16, "lr": 1e-4}
    changes = [{"heads": 4}, {"heads": 8}, {"width": 512}, {"lr": 1e-3}]
    conv = {"block": "conv", "width": 16, "lr": 1e-4}
    rows = space_of(**GENES).encode([base, *(base | change for change in changes), conv])
    assert np.abs(rows[1:] - rows[0]).sum(axis=1) == pytest.approx([0.5, 1, 1, 1 / 3, 3.5])


def test_genes_beside_an_architecture_join_its_key_and_identity():
    space = space_of("transnas-micro", lr={"choices": [0.1, 0.2]})
    a, twin = ({"arch": f"64-41414-{cell}", "lr": 0.1} for cell in ("3_00_010", "0_00_300"))
    assert space.key(a) == '{"arch":"64-41414-3_00_010","lr":0.1}'
    assert space.identity(a) == space.identity(twin) != space.identity(a | {"lr": 0.2})
    assert space_of("transnas-micro").key({"arch": a["arch"]}) == a["arch"]


def test_a_typed_candidate_is_made_canonical():
    typed = {"lr": 0.01, "width": 64.0, "heads": 4.0, "block": "attention"}
    space = space_of(**GENES)
    assert (
        space.key(space.validate(typed)) == '{"block":"attention","heads":4,"lr":0.01,"width":64}'
    )
    assert "heads" not in space.validate(typed | {"block": "conv"})
    assert space_of("transnas-macro").validate(" 64-2311-basic") == {"arch": "64-2311-basic"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"widht": 3}, "Did you mean 'width'?"),
        ({"block": "atention"}, "Did you mean 'attention'?"),
        ({"block": "attention"}, "no value for the gene 'heads'"),
        ({"width": 8}, "gene 'width': 8 is not a number from 16 to 512"),
        ({"width": 20.5}, "not a whole number"),
        ({"lr": "0.01"}, "not a number"),
    ],
)
def test_a_wrong_candidate_is_refused(change, message):
    with pytest.raises(InputError, match=re.escape(message)):
        space_of(**GENES).validate({"block": "conv", "width": 16, "lr": 0.01} | change)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("gene", "message"),
    [
        ([1, 2], "a gene is a table"),
        ({}, "either choices"),
        ({"low": 1}, "either choices"),
        ({"choices": [1], "low": 0, "high": 1}, "either choices"),
        ({"choices": []}, "1 to 10,000 values"),
        ({"choices": range(10**30)}, "1 to 10,000 values"),
        ({"choices": "ab"}, "must be a list"),
        ({"choices": [1, 1.0]}, "more than once"),
        ({"choices": [float("nan")]}, "not a finite number"),
        ({"choices": [print]}, "cannot be stored"),
        ({"choices": [nested(17)]}, "at most 16 deep"),
        ({"choices": [1, 2], "log": True}, "log goes with low and high"),
        ({"low": 2, "high": 1}, "must not be above"),
        ({"low": 0, "high": 1, "log": True}, "above 0"),
        ({"low": False, "high": 1}, "finite number"),
        ({"low": 0, "high": float("inf")}, "finite number"),
        ({"low": 0, "high": 10**400}, "at most 2**53"),
        ({"low": -1e308, "high": 1e308}, "too wide"),
        ({"choices": [1], "when": {"blok": ["conv"]}}, "Did you mean 'block'?"),
        ({"choices": [1], "when": {"block": ["con"]}}, "Did you mean 'conv'?"),
        ({"choices": [1], "when": {"block": {"min": 1}}}, "never has a number"),
        ({"choices": [1], "when": {"width": {"min": 16.2, "max": 16.8}}}, "never has a number"),
        ({"choices": [1], "when": {"width": {"above": 3}}}, "min and/or max"),
        ({"choices": [1], "when": {"lr": [0.01]}}, "Use min and max"),
        ({"choices": [1], "when": {"x": [1]}}, "circle: ['x', 'x']"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_gene_is_refused(gene, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        SpaceSettings(genes=GENES | {"x": gene})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"name": "NB201"}, "Did you mean 'nb201'?"),
        ({"name": "nb201", "depth": 8}, "not a setting of nb201"),
        ({"name": "nb201", "genes": {"arch": {"choices": [1]}}}, "Rename that gene"),
        ({"name": "darts", "depth": 2}, "from 3 to 100"),
        ({"name": "darts", "depth": [5, 8]}, "a whole number, or low and high"),
        ({"name": "darts", "normal": "|skip_connect~0|"}, "in the normal cell"),
        ({"genes": {f"g{i}": {"choices": [1]} for i in range(1001)}}, "1,000 genes"),
    ],
)
def test_a_wrong_space_is_refused(given, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        SpaceSettings(**given)


def test_an_empty_space_is_refused():
    with pytest.raises(InputError, match="nothing to search"):
        build_space(SpaceSettings())


@pytest.mark.parametrize(
    ("held", "variety"),
    [
        ({}, [16, 200, 200]),
        ({"depth": 8}, [1, 200, 200]),
        ({"normal": CELL}, [16, 1, 200]),
        ({"depth": {"low": 3, "high": 5}, "reduction": CELL}, [3, 200, 1]),
    ],
)
def test_darts_searches_what_is_not_held(held, variety):
    configs = samples(build_space(SpaceSettings(name="darts", **held)), 200)
    parts = zip(*(config["arch"].split(":") for config in configs), strict=True)
    assert [len(set(part)) for part in parts] == variety


def test_a_darts_candidate_must_fit_what_is_held():
    space = build_space(SpaceSettings(name="darts", depth=8, normal=CELL))
    assert space.validate(f"8:{CELL}:{OTHER_CELL}")
    with pytest.raises(InputError, match="depth 9 is outside"):
        space.validate(f"9:{CELL}:{CELL}")
    with pytest.raises(InputError, match="normal cell must be"):
        space.validate(f"8:{OTHER_CELL}:{CELL}")


MORE_BLOCKS = {"block": {"choices": ["mlp", "conv", "attention"]}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, None),
        (MORE_BLOCKS, None),
        ({"width": {"low": 8, "high": 1024}}, None),
        ({"heads": {"low": 1, "high": 8, "when": {"block": "attention"}}}, None),
        (MORE_BLOCKS | {"heads": GENES["heads"] | {"when": {"block": ["attention", "mlp"]}}}, None),
        (MORE_BLOCKS | {"ratio": {"choices": [2, 4], "when": {"block": "mlp"}}}, None),
        (
            {"width": {"low": 16, "high": 999}, "x": {"choices": [1], "when": {"width": [999]}}},
            None,
        ),
        ({"ratio": {"choices": [2, 4], "when": {"block": "conv"}}}, "'ratio' is new"),
        ({"ratio": {"choices": [2, 4]}}, "'ratio' is new"),
        ({"block": {"choices": ["attention"]}}, "lost the choices ['conv']"),
        ({"heads": GENES["heads"] | {"choices": [2.0, 4, 8]}}, "lost the choices [2]"),
        ({"heads": {"choices": [2, 4, 8]}}, "`when` of the gene 'heads' changed"),
        ({"width": {"low": 32, "high": 512}}, "narrowed from 16..512 to 32..512"),
        ({"width": {"low": 16.0, "high": 512}}, "integers and floats"),
        ({"width": {"choices": [16, 512]}}, "to choices"),
        ({"lr": None}, "'lr' was removed"),
    ],
)
def test_a_resume_takes_only_changes_that_keep_every_old_candidate(change, message):
    genes = {name: gene for name, gene in (GENES | change).items() if gene}
    found = narrowings(SpaceSettings(genes=GENES), SpaceSettings(genes=genes))
    assert [message in phrase for phrase in found] == ([True] if message else [])
    if not message:
        old, new = space_of(**GENES), space_of(**genes)
        assert all(new.key(new.validate(config)) == old.key(config) for config in samples(old, 50))


def test_a_resume_may_free_a_built_in_space_but_not_narrow_it():
    held, free = SpaceSettings(name="darts", depth=8, normal=CELL), SpaceSettings(name="darts")
    assert narrowings(held, free) == []
    assert len(narrowings(free, held)) == 2
    assert narrowings(free, SpaceSettings(name="nb201")) == ["the space was darts and is now nb201"]
