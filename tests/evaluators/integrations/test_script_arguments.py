"""How a candidate reaches an unedited script."""

import json
import subprocess
import sys

import pytest

from evaluators.errors import InputError
from evaluators.integrations.command import CommandSettings
from evaluators.integrations.scripts.arguments import filled
from evo.api import config_of
from evo.config.doubts import refuse_doubts

PATTERNS = {"value": r"loss (\S+)"}
VALUES = {"lr": 1e-5, "opt.wd": -0.5, "sizes": [8, 4], "on": True, "off": False, "no": None}
VALUES |= {"text": "a b; $(c) '{lr}'", "empty": ""}


def command_for(words, folder, values=VALUES):
    uses = CommandSettings(command=words, patterns=PATTERNS).uses([*values, "inactive"], folder)
    return filled(words, uses, values)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--lr", "{lr}", "optimizer.wd={opt.wd}"], ["--lr", "0.00001", "optimizer.wd=-0.5"]),
        (["{text}", "{empty}"], ["a b; $(c) '{lr}'", ""]),
        (["{sizes}", "x={on}", "a.b={no}"], ["[8,4]", "x=true", "a.b=null"]),
        (["{on?--fast}", "{off?--slow}", "{inactive?--odd}"], ["--fast"]),
        (["{!on?--no-a}", "{!off?--no-b}", "{!inactive?--no-c}"], ["--no-b"]),
        (["-v", "--m", "{inactive}", "-q", "m={inactive}", "x", "{inactive}"], ["-v", "-q", "x"]),
        (['{"a": {lr}}', "${lr}", "{{lr}}", "{0}"], ['{"a": 0.00001}', "${lr}", "{lr}", "{0}"]),
        (["-a", "{*sizes}", "-b={*sizes}", "{*sizes}"], ["-a", "8", "4", "-b", "8", "4", "8", "4"]),
        (["{sizes:,}", "{no:json}", "{off:python}"], ["8,4", "null", "False"]),
        (["-a", "{no|}", "B={no|}", "-c", "{*no}", "{no|None}", "{lr|}"], ["None", "0.00001"]),
        (["run {*sizes} {no|}", "{n:,} {a|b} {*xs}"], ["run 8 4 ", "{n:,} {a|b} {*xs}"]),
    ],
)
def test_a_value_is_spelt_as_the_command_says(tmp_path, words, expected):
    assert command_for(words, tmp_path) == expected


PARSER = """
import argparse, ast, json

parser = argparse.ArgumentParser()
parser.add_argument("--spread", type=int, nargs="+")
parser.add_argument("--again", type=int, action="append")
parser.add_argument("--json", type=json.loads)
parser.add_argument("--literal", type=ast.literal_eval, default=3)
parser.add_argument("--switch", action="store_true")
parser.add_argument("--either", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--truth", type=bool, default=True)
parser.add_argument("--name")
"""


@pytest.mark.parametrize("is_joined", [False, True])
@pytest.mark.parametrize(("items", "truth", "other"), [([64, -32], True, "a"), (None, False, None)])
def test_argparse_gets_the_very_values(tmp_path, is_joined, items, truth, other):
    (tmp_path / "flags.py").write_text(PARSER)
    (tmp_path / "train.py").write_text(
        "from flags import *\nprint(json.dumps(vars(parser.parse_args())))"
    )
    values = dict.fromkeys(["spread", "again", "json", "literal"], items) | {"name": other}
    values |= dict.fromkeys(["switch", "either", "truth"], truth)
    words = " ".join(f"--{name}{'=' if is_joined else ' '}{{{name}}}" for name in values).split()
    command = command_for([sys.executable, "-S", "train.py", *words], tmp_path, values)
    assert json.loads(subprocess.check_output(command, cwd=tmp_path)) == values


RATE = {"low": 0.1, "high": 1.0}
MAYBE = {"x": {"choices": [None, "cosine"]}}


def optimisers(*names):
    return {"opt": {"choices": names}, "momentum": RATE | {"when": {"opt": ["sgd"]}}}


@pytest.mark.parametrize(
    ("space", "words", "refusal"),
    [
        ({"lr": RATE, "wd": RATE}, "{lr} ${wd}", "'wd' has values that the script cannot tell"),
        ("nb201", "{seed}", "'arch' has values"),
        ({"x": {"choices": [0, 1, 2]}}, "{x?--x}", "'x' has values"),
        ({"x": {"choices": [False, True]}}, "{x?--x}", None),
        (optimisers("sgd", "adam"), "{momentum}", None),
        (optimisers("sgd", "adam", "lion"), "{momentum}", "'opt' has values"),
        (optimisers("sgd", "adam"), "{opt}:{momentum}", "'opt' shares a word .* 'momentum'"),
        ({"n": {"low": 1, "high": 4}, "x": RATE | {"repeat": "n"}}, "{*x}", None),
        (MAYBE, "--x {x}", r"may be None.*\{x\|\}"),
        (MAYBE, "LR={x}", "may be None"),
        (MAYBE, "train.py --literal {x} --name {x} a.b={x} +c=[{x}] --x {x|}", None),
        (MAYBE, "train.py --truth {x}", "may be None"),
        ({"x": {"choices": ["1e-3", "1e-2"]}, "y": {"choices": [(1, 2), (3,)]}}, "{x} {y}", None),
    ],
)
def test_a_gene_that_would_not_reach_the_script_is_refused(
    tmp_path, monkeypatch, space, words, refusal
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(PARSER)
    evaluator = {"command": ["python", *words.split()], "patterns": PATTERNS}
    config = config_of(space, evaluator, {"direction": "minimize"}, "search")
    refuse_doubts(config, config.as_stored() if refusal else None)
    if refusal:
        with pytest.raises(InputError, match=refusal):
            refuse_doubts(config)
