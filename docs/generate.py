"""Write the manual's reference pages from the code: `python docs/generate.py`."""

import argparse
import ast
import dataclasses
import functools
import inspect
import re
import textwrap
import typing
from pathlib import Path

import evaluators
import evo
from evo.api import Confirmed
from evo.cli.main import build_parser
from evo.config.reference import docstrings_in, markdown
from evo.reports.advice import Recommended
from evo.reports.ensemble import Ensemble
from evo.store.reading import Best

REFERENCE = Path(__file__).parent / "reference"
NOTICE = "<!-- docs/generate.py writes this page. Edit the code, then run that script. -->"

CONFIG_INTRODUCTION = """\
A search is one TOML file in UTF-8, as in the [tutorial](../tutorials/tune-your-code.md).
Its paths are relative to its folder, which is also the evaluator's working directory.

`[evaluator]` has exactly one of `function`, `command`, `optuna`, `data` and `table`.
A duration is seconds, or text such as `"1h30m"`. A size is bytes, or text such as `"50GB"`.
The flags of `evoladder run` override `[search]`. The file may have 5 MB, a training 1,000,000
epochs and 64 rungs, and a search 4,096 workers. `evoladder schema` prints a JSON Schema for
editors."""

PYTHON_INTRODUCTION = """\
Import these names from `evo` or `evaluators` themselves. Inner modules may move in any release."""

EVENTS = typing.get_args(evo.Event)
RESULT_TYPES = {kind.__name__: kind for kind in (Best, Recommended, Confirmed, Ensemble)}
SECTIONS = {
    "Searches": [
        *("evo.search", "evo.search_async", "evo.confirm", "evo.Study", "evo.LadderSearchCV"),
        *("evo.InputError", "evo.SearchFailed"),
    ],
    "Shrinking": ["evo.shrink", "evo.Shrunk", "evo.load_model"],
    "Results": ["evo.load", "evo.Run", *RESULT_TYPES],
    "Evaluators": [f"evaluators.{name}" for name in evaluators.__all__],
    "Events": ["evo.Event", *(f"evo.{event.__name__}" for event in EVENTS), "evo.StopSearch"],
    "Strategies": [
        *("evo.Strategy", "evo.StrategyOptions", "evo.check_strategy", "evo.Turn", "evo.Problem"),
        *("evo.History", "evo.Candidate", "evo.Action", "evo.Train", "evo.Repeat", "evo.Score"),
        *("evo.Fit", "evo.Wait"),
    ],
}


def pages():
    """Return each generated page's text by its file name."""
    config = re.sub(r"^###", "##", markdown(), flags=re.MULTILINE)
    parts = {
        "config.md": ["# The config file", CONFIG_INTRODUCTION, config],
        "commands.md": ["# Commands", *describe_commands()],
        "python.md": ["# The Python API", PYTHON_INTRODUCTION, *describe_python()],
    }
    return {name: "\n\n".join(filter(None, [NOTICE, *text])) + "\n" for name, text in parts.items()}


def describe_commands():
    parser = build_parser()
    (commands,) = (a for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    yield parser.epilog
    for name, command in commands.choices.items():
        actions = [action for action in command._actions if action.dest != "help"]
        usage = [f"evoladder {name}", *(spell(a) for a in actions if a.required or is_word(a))]
        yield f"## `{name}`"
        yield f"`{' '.join(usage)}`: {command.description}."
        rows = [(f"`{spell(a)}`", a.help or "") for a in actions if a.help or not is_word(a)]
        yield table(("argument", "meaning"), rows)


def is_word(action):
    return not action.option_strings


def spell(action):
    """Return an argument as it is typed, such as `--out FOLDER`."""
    choices = "|".join(map(str, action.choices or ()))
    value = action.metavar or choices or action.dest.upper()
    forms = {0: "", "?": f"[{value}]", "*": f"[{value} ...]", "+": f"{value} ..."}
    return " ".join([*action.option_strings, forms.get(action.nargs, value)]).strip()


def describe_python():
    for section, names in SECTIONS.items():
        yield f"## {section}"
        for name in names:
            package, _, short = name.rpartition(".")
            homes = {"evo": evo, "evaluators": evaluators}
            value = getattr(homes[package], short) if package else RESULT_TYPES[name]
            yield f"### `{name}`"
            yield from describe(short, value)


def describe(name, value):
    if kinds := typing.get_args(value):
        yield f"This is any of {', '.join(f'`{kind.__name__}`' for kind in kinds)}."
        return
    if inspect.isfunction(value) or value in (evo.Study, evo.LadderSearchCV):
        waits = "await " if inspect.iscoroutinefunction(value) else ""
        call = textwrap.wrap(waits + name + signature(value), 96, subsequent_indent="    ")
        yield "\n".join(["```text", *call, "```"])
    # A dataclass or a named tuple with no docstring is given its signature as one.
    if value.__doc__ and not value.__doc__.startswith(f"{name}("):
        yield prose(inspect.cleandoc(value.__doc__))
    if inspect.isclass(value):
        found = dict(members(value))
        rows = [(f"`{member}`", one_line(text)) for member, text in found.items() if text]
        yield table(("member", "meaning"), rows)
        if value is evo.LadderSearchCV:  # An estimator's attributes are its arguments.
            return
        explained = re.findall(r"^ +(\w+): ", value.__doc__ or "", flags=re.MULTILINE)
        if plain := [f"`{m}`" for m, text in found.items() if not text and m not in explained]:
            yield f"It {'also has' if rows else 'has'} {', '.join(plain)}."


def members(kind):
    """Yield the name and docstring of each public field, property and method of a class."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    yield from docstrings_in(definition.body)
    for node in definition.body:
        if isinstance(node, ast.FunctionDef) and node.name == "__init__":
            yield from docstrings_in(node.body, owner="self")
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            member = inspect.getattr_static(kind, node.name)
            is_property = isinstance(member, property | functools.cached_property)
            call = "" if is_property else signature(getattr(kind, node.name))
            yield node.name + call, ast.get_docstring(node) or ""
    if dataclasses.is_dataclass(kind):
        for base in filter(dataclasses.is_dataclass, kind.__bases__):
            yield from members(base)


def signature(function):
    """Return the parameters without annotations, which are long and vary with the Python."""
    whole = inspect.signature(function)
    kept = [
        parameter.replace(annotation=parameter.empty)
        for parameter in whole.parameters.values()
        if parameter.name != "self"
    ]
    text = str(whole.replace(parameters=kept, return_annotation=whole.empty))
    return re.sub(r"<function (\w+) at \w+>", r"\1", text)


def prose(docstring):
    """Turn the entries under `Args:` and `Raises:` into Markdown lists."""
    text = re.sub(r"\n {8}", " ", docstring)
    text = re.sub(r"^    ([*\w, ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^(Returns|Yields):\n +", r"\1: ", text, flags=re.MULTILINE)
    return re.sub(r"^(\w+:)\n(?=-)", r"\1\n\n", text, flags=re.MULTILINE)


def one_line(docstring):
    return " ".join(re.sub(r"^- |^Args:$", "", prose(docstring), flags=re.MULTILINE).split())


def table(header, rows):
    lines = [header, ("---",) * len(header), *rows] if rows else []
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


if __name__ == "__main__":
    for name, text in pages().items():
        (REFERENCE / name).write_text(text, encoding="utf-8")
