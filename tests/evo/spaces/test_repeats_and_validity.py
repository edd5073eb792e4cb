import random

import pytest
from pydantic import ValidationError

import evo
from evaluators.errors import InputError
from evo.cli.main import main
from evo.reports.record import read_record
from evo.spaces import SpaceSettings, build_space, narrowings
from evo.store.directory import RunDirectory
from evo.strategies.breeding import Breeder

DEPTH = {"low": 0, "high": 3}
LAYERS = {
    "depth": DEPTH,
    "block": {"choices": ["conv", "attention"], "repeat": "depth"},
    "heads": {"choices": [2, 4], "repeat": "depth", "when": {"block": "attention"}},
}
WIDTHS = {"depth": {"low": 1, "high": 4}, "width": {"low": 1, "high": 64, "repeat": "depth"}}


def space_of(genes, **more):
    return build_space(SpaceSettings(genes=genes, **more))


def widens(config):
    return config["width"] == sorted(config["width"])


def drained(space):
    rng, taken, found = random.Random(0), set(), []
    breeder = Breeder(space, taken)
    while brood := breeder.mutants(found[-3:], 4, rng) or breeder.offspring(found, 4, rng):
        found += [proposal.config for proposal in brood]
        taken.update(proposal.identity for proposal in brood)
    return found


class TestRepeat:
    def test_every_list_is_found_once_and_conditions_hold_item_by_item(self):
        space = space_of(LAYERS)
        found = drained(space)
        assert len(found) == len({space.key(c) for c in found}) == 1 + 3 + 9 + 27
        assert {"depth": 0, "block": [], "heads": []} in found
        for config in found:
            assert len(config["block"]) == config["depth"]
            assert [h is None for h in config["heads"]] == [b == "conv" for b in config["block"]]
            assert space.validate(config) == config
        assert len({tuple(row) for row in space.encode(found)}) == len(found)

    def test_a_mutant_changes_one_item_or_keeps_the_items_that_it_shares(self):
        parent = {"depth": 3, "width": [8, 16, 32]}
        for child in Breeder(space_of(WIDTHS), set()).mutants([parent], 12, random.Random(0)):
            changed = sum(
                a != b for a, b in zip(parent["width"], child.config["width"], strict=False)
            )
            assert changed == (child.config["depth"] == 3)

    def test_a_list_may_have_a_fixed_length_and_a_condition_of_its_own(self):
        genes = {"on": {"choices": [True, False]}}
        genes["pair"] = {"choices": [None, "x"], "repeat": 2, "when": {"on": True}}
        pairs = [config.get("pair", "inactive") for config in drained(space_of(genes))]
        assert len(pairs) == 5 and "inactive" in pairs and [None, "x"] in pairs

    def test_a_given_list_implies_its_length_and_what_makes_it_active(self):
        config = space_of(LAYERS).complete({"heads": (4, 2)}, random.Random(0))
        assert config == {"depth": 2, "block": ["attention"] * 2, "heads": [4, 2]}

    @pytest.mark.parametrize(
        ("given", "message"),
        [
            ({"depth": 2, "width": [8]}, "has 1 items, but depth is 2"),
            ({"width": 8}, "takes a list"),
            ({"width": [8, 99]}, r"'width\[1\]': 99 is not a number from 1 to 64"),
            ({"width": [8] * 5}, "gene 'depth': 5 is not a number"),
        ],
    )
    def test_a_mistaken_candidate_is_named(self, given, message):
        with pytest.raises(InputError, match=message):
            space_of(WIDTHS).complete(given, random.Random(0))

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"width": {"choices": [1], "repeat": "dept"}}, "Did you mean 'depth'"),
            ({"width": {"choices": [1], "repeat": "width"}}, "a list itself"),
            ({"depth": {"low": 1.0, "high": 4.0}}, "whole numbers from 0 to 100"),
            ({"depth": {"low": 1, "high": 10**9}}, "whole numbers from 0 to 100"),
            ({"x": {"choices": [1], "when": {"width": 3}}}, "same repeat"),
            ({"width[0]": {"choices": [1]}}, "Rename"),
            (
                {f"g{n}": {"choices": [1], "repeat": 100} for n in range(10)},
                "1,000 genes and items",
            ),
        ],
    )
    def test_a_mistaken_space_is_refused(self, change, message):
        with pytest.raises(ValidationError, match=message):
            SpaceSettings(genes=WIDTHS | change)

    def test_a_resume_may_deepen_but_not_change_what_repeats(self):
        def changes(**genes):
            return narrowings(SpaceSettings(genes=WIDTHS), SpaceSettings(genes=WIDTHS | genes))

        assert changes(depth={"low": 1, "high": 6}) == []
        assert changes(width={"low": 1, "high": 64}) == ["the `repeat` of the gene 'width' changed"]


class TestValidity:
    def test_exactly_the_valid_candidates_are_found(self):
        genes = {"a": {"low": 1, "high": 6}, "b": {"low": 1, "high": 6}}
        found = drained(space_of(genes, valid=lambda c: c.pop("a") % c["b"] == 0))
        assert sorted((c["a"], c["b"]) for c in found) == [
            (a, b) for a in range(1, 7) for b in range(1, 7) if a % b == 0
        ]

    def test_a_given_candidate_is_completed_to_a_valid_one_or_refused(self, monkeypatch):
        monkeypatch.setattr("evo.spaces.space._MOST_DRAWS", 500)
        space = space_of(WIDTHS, valid=widens)
        assert widens(space.complete({"depth": 4}, random.Random(0)))
        with pytest.raises(InputError, match="accepts no candidate like"):
            space.complete({"width": [9, 8]}, random.Random(0))
        with pytest.raises(InputError, match="is not valid"):
            space.validate({"width": [9, 8]})

    @pytest.mark.parametrize(
        ("valid", "message"),
        [
            (lambda config: False, "accepts 0 of 5,000"),
            (lambda config: None, "returned None"),
            (lambda config: config["heads"], "raised KeyError: 'heads', for {'depth'"),
            ("absent.py:valid", "there is no file"),
            ("python:valid", "valid was given from Python"),
        ],
    )
    def test_a_mistaken_function_is_refused_before_the_search(self, valid, message):
        with pytest.raises(InputError, match=message):
            space_of({"depth": DEPTH}, valid=valid)


def test_a_search_of_lists_tries_only_valid_ones_and_resumes_from_elsewhere(tmp_path, monkeypatch):
    (tmp_path / "lists.py").write_text(
        "def valid(config):\n    return config['width'] == sorted(config['width'])\n"
        "def train(job):\n    return sum(job.config['width'])\n"
    )
    monkeypatch.chdir(tmp_path)
    settings = {"direction": "maximize", "backend": "inline", "progress": False, "dir": "run"}
    evo.search({"genes": WIDTHS, "valid": "lists.py:valid"}, "lists.py:train", budget=6, **settings)
    monkeypatch.chdir(tmp_path.parent)
    run = str(tmp_path / "run")
    assert main(["add", run, "width=[1,2,64]"]) == 0
    assert main(["resume", run, "--budget", "12"]) == 0
    configs = [
        candidate.config for candidate in read_record(RunDirectory.at(run)).history.candidates
    ]
    assert len(configs) >= 12 and all(map(widens, configs))
    assert {"depth": 3, "width": [1, 2, 64]} in configs
