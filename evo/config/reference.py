"""The config's JSON Schema and the manual's reference, both from the models that validate it."""

import ast
import functools
import inspect
import itertools
import json
import operator
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema

from evaluators.settings import Section
from evo.backends import BACKENDS
from evo.config.config import EVALUATORS, evaluator_class, options_class
from evo.config.sections import Bound, SearchSettings, SourceSettings
from evo.spaces.settings import GeneSettings, SpaceSettings
from evo.strategies import STRATEGIES


def sections() -> dict[str, type[BaseModel]]:
    """Every table of the config file, by its heading in the reference."""
    return {
        "`[search]`": SearchSettings,
        "`[[search.warm_start]]`": SourceSettings,
        "`[space]`": SpaceSettings,
        "`[space.genes.NAME]`": GeneSettings,
        **{f"`[evaluator]` with `{key}`": evaluator_class(key) for key in EVALUATORS},
        "`[constraints.NAME]`": Bound,
        **{f"`[options.{name}]`": model for name, model in _options().items()},
    }


def json_schema() -> dict[str, Any]:
    optional: dict[str, Any] = {name: (model, None) for name, model in _options().items()}
    return create_model(
        "evoladder",
        __base__=Section,
        __doc__="A search's config file.",
        search=(SearchSettings, ...),
        space=(SpaceSettings, None),
        evaluator=(functools.reduce(operator.or_, map(evaluator_class, EVALUATORS)), ...),
        constraints=(dict[str, Bound], {}),
        options=(create_model("Options", __base__=Section, **optional), None),
    ).model_json_schema(schema_generator=_WithMeanings)


def markdown() -> str:
    return "\n".join(line for item in sections().items() for line in _table(*item)).strip()


def docstrings_in(statements: Sequence[ast.stmt], owner: str = "") -> Iterator[tuple[str, str]]:
    """Yield each public name that the statements set, with the string that follows it."""
    for node, following in itertools.pairwise([*statements, None]):
        if isinstance(node, ast.AnnAssign | ast.Assign):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            text = following.value if isinstance(following, ast.Expr) else None
            docstring = str(text.value) if isinstance(text, ast.Constant) else ""
            for name in ast.unparse(target).strip("()").split(", "):
                prefix, _, short = name.rpartition(".")
                if prefix == owner and not short.startswith("_"):
                    yield short, inspect.cleandoc(docstring)


def _meanings(model: type[BaseModel]) -> dict[str, str]:
    """Return each key's docstring. pydantic could, but it would read them at every import."""
    found: dict[str, str] = {}
    for base in reversed(model.__mro__):
        with suppress(OSError):  # `create_model` leaves no source
            if issubclass(base, Section):
                (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
                assert isinstance(definition, ast.ClassDef)
                found.update(docstrings_in(definition.body))
    return {key: it.description or found.get(key, "") for key, it in model.model_fields.items()}


class _WithMeanings(GenerateJsonSchema):
    def model_schema(self, schema: ModelSchema) -> dict[str, Any]:
        generated = super().model_schema(schema)
        for key, meaning in _meanings(schema["cls"]).items():
            if meaning and key in generated.get("properties", ()):
                generated["properties"][key]["description"] = meaning
        return generated


def _options() -> dict[str, type[Section]]:
    models = {name: options_class(name) for name in (*STRATEGIES, *BACKENDS)}
    return {name: model for name, model in models.items() if model.model_fields}


def _table(heading: str, model: type[BaseModel]) -> Iterator[str]:
    yield from (f"### {heading}", "", "| key | default | meaning |", "| --- | --- | --- |")
    meanings = _meanings(model)
    for key, field in sorted(model.model_fields.items(), key=lambda f: not f[1].is_required()):
        unset = field.default is None or field.default_factory is not None
        default = "required" if field.is_required() else "" if unset else _toml(field.default)
        meaning = " ".join(meanings[key].split()).replace("|", r"\|")
        yield f"| `{key}` | {default} | {meaning} |"
    yield ""


def _toml(value: object) -> str:
    return f"`{json.dumps(value)}`"
