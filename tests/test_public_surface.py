"""Whatever is offered must be offered for ever: lines are added to the list, never removed."""

import argparse
import dataclasses
import importlib
import inspect
import typing
from pathlib import Path

import evo
from evaluators import Job
from evaluators.job import JobSpec
from evaluators.trainer.training.transfer import genes as pretrained
from evo.api import Confirmed
from evo.backends import BACKENDS, INLINE
from evo.cli.main import build_parser
from evo.config.reference import json_schema, sections
from evo.reports.advice import Advice, Recommended
from evo.reports.ensemble import Ensemble
from evo.spaces.builtin import NAMES
from evo.store.reading import TRAINING_FIELDS, Best, Status
from evo.strategies import STRATEGIES

ROOT = Path(__file__).parents[1]


def python_names():
    for package in map(importlib.import_module, ("evo", "evaluators", "fidelity")):
        for name in package.__all__:
            value, qualified = getattr(package, name), f"{package.__name__}.{name}"
            yield qualified
            if inspect.isfunction(value):
                yield from (f"{qualified}({p})" for p in inspect.signature(value).parameters)
    job = Job(JobSpec("", {}, 0, "", 0, 1, 1), None, None, "cpu")
    yield from (f"Job.{name}" for name in dir(job) if not name.startswith("_"))
    yield from (f"Study.{name}" for name in dir(evo.Study) if not name.startswith("_"))
    for kind in (evo.Run, Best, Confirmed, Recommended, Ensemble, *typing.get_args(evo.Event)):
        names = {*dir(kind), *(field.name for field in dataclasses.fields(kind))}
        yield from (f"{kind.__name__}.{name}" for name in names if not name.startswith("_"))


def commands():
    (choice,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in choice.choices.items():
        yield f"evoladder {name}"
        flags = {flag for action in parser._actions for flag in action.option_strings}
        yield from (f"evoladder {name} {flag}" for flag in flags - {"-h", "--help"})
    yield from (
        f"status --json: {field.name}"
        for field in (*dataclasses.fields(Status), *dataclasses.fields(Advice))
    )
    yield from (f"export: {name}" for name in TRAINING_FIELDS)


def config_keys():
    for heading, model in sections().items():
        yield from (f"{heading.replace('`', '')} {key}" for key in model.model_fields)
    for kind, names in (
        ("strategy", STRATEGIES),
        ("backend", [*BACKENDS, INLINE]),
        ("space", [*NAMES, pretrained.SPACE]),
    ):
        yield from (f"{kind} {name}" for name in names)


def offered():
    return sorted([*python_names(), *commands(), *config_keys()])


def test_what_is_offered_is_what_is_pinned():
    assert offered() == (ROOT / "tests/public_surface.txt").read_text().splitlines()


def test_the_json_schema_forbids_unknown_keys_and_requires_a_direction_or_objectives():
    search = json_schema()["$defs"]["SearchSettings"]
    assert search["additionalProperties"] is False
    assert search["anyOf"] == [{"required": ["direction"]}, {"required": ["objectives"]}]
