"""The config's JSON Schema and the manual's reference, both from the models that validate it."""

import functools
import json
import operator
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, create_model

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
    ).model_json_schema()


def markdown() -> str:
    return "\n".join(line for item in sections().items() for line in _table(*item)).strip()


def _options() -> dict[str, type[Section]]:
    models = {name: options_class(name) for name in (*STRATEGIES, *BACKENDS)}
    return {name: model for name, model in models.items() if model.model_fields}


def _table(heading: str, model: type[BaseModel]) -> Iterator[str]:
    yield from (f"### {heading}", "", "| key | default | meaning |", "| --- | --- | --- |")
    for key, field in sorted(model.model_fields.items(), key=lambda f: not f[1].is_required()):
        unset = field.default is None or field.default_factory is not None
        default = "required" if field.is_required() else "" if unset else _toml(field.default)
        meaning = " ".join((field.description or "").split()).replace("|", r"\|")
        yield f"| `{key}` | {default} | {meaning} |"
    yield ""


def _toml(value: object) -> str:
    return f"`{json.dumps(value)}`"
