"""A whole config, checked with every error at once."""

import json
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from evaluators.errors import InputError, did_you_mean
from evaluators.job import UNKNOWN_EPOCHS
from evaluators.settings import FROM_PYTHON, AskedSettings, Context, EvaluatorSettings, Section
from evo.backends import BACKENDS, INLINE, backend_class
from evo.config.sections import Bound, SearchSettings, TableSettings
from evo.core.constraints import Constraints
from evo.core.history import EarlierSearch
from evo.spaces import Space, SpaceSettings, build_space
from evo.spaces.growing import SuggestedGenes
from evo.store.orders import SETTABLE
from evo.store.settings import StoredConfig
from evo.strategies import STRATEGIES, short_name, strategy_class

TABLES = ("search", "space", "evaluator", "constraints", "options")

# Each kind of evaluator, by the key that selects it.
EVALUATORS = {
    "function": "evaluators.settings:FunctionSettings",
    "command": "evaluators.integrations.command:CommandSettings",
    "optuna": "evaluators.integrations.optuna.evaluator:OptunaSettings",
    "data": "evaluators.trainer.training.settings:TrainerSettings",
    "table": "evo.config.sections:TableSettings",
}

MOST_ERRORS_SHOWN = 20

S = TypeVar("S", bound=Section)
Location = tuple[str | int, ...]


@dataclass(frozen=True)
class Carryover:
    """What a search takes over from its earlier invocations, and from earlier searches."""

    data: str = ""
    """The data's fingerprint, as the run directory has it."""
    settled: Mapping[str, float] = field(default_factory=dict)
    """What the evaluator measured when the search began."""
    genes: SuggestedGenes = field(default_factory=SuggestedGenes)
    """The genes that an Optuna objective has suggested so far."""
    epochs: int = UNKNOWN_EPOCHS
    """The length of a full training, as an Optuna objective has shown it."""
    sources: Mapping[str, Sequence[EarlierSearch]] = field(default_factory=dict)
    """What was read of each entry of `search.warm_start`, by the entry's key."""


NO_CARRYOVER = Carryover()


@dataclass(frozen=True)
class SearchConfig:
    """What the user asked for, in a file, in flags or in a call. `parse_config` makes one."""

    search: SearchSettings
    space: SpaceSettings
    evaluator: EvaluatorSettings | TableSettings
    bounds: Mapping[str, Bound]
    options: Mapping[str, Section]
    folder: Path
    """What paths are relative to, and the evaluator's working directory."""
    own_time: float | None
    """The time limit as the file gives it, whatever a flag has since made of it."""
    resumed_data: str = ""
    settled: Mapping[str, float] = field(default_factory=dict)
    file: Path | None = None
    """The TOML file that it came from, if any."""
    flags: frozenset[str] = frozenset()
    """The keys of [search] that `with_search` has overridden."""
    overruled: Mapping[str, Any] = field(default_factory=dict)
    """What the user wrote for each key of [search] that an order has changed."""

    @property
    def constraints(self) -> Constraints:
        return Constraints.of({name: bound.model_dump() for name, bound in self.bounds.items()})

    @property
    def stop_or_go(self) -> bool:
        if self.search.stop_or_go is not None:
            return self.search.stop_or_go
        return isinstance(self.evaluator, EvaluatorSettings) and self.evaluator.cannot_pause

    @property
    def grows(self) -> bool:
        return isinstance(self.evaluator, EvaluatorSettings) and self.evaluator.names_its_genes

    def live_space(self, carryover: Carryover = NO_CARRYOVER, is_filtered: bool = True) -> Space:
        """For any evaluator but a table."""
        if self.grows:
            return carryover.genes.space()
        return build_space(self.space if is_filtered else self.space.unfiltered(), self.folder)

    def context(self, carryover: Carryover = NO_CARRYOVER) -> Context:
        """Gather what an evaluator is told of the search as it loads."""
        return Context(
            space=self.space.name,
            genes=frozenset(self.space.genes or carryover.genes.genes),
            metric=self.search.metric,
            epochs=self.search.epochs
            or (self.search.rungs or [carryover.epochs if self.grows else 1])[-1],
            wanted=frozenset(self.bounds),
            any_epoch_counts=self.search.score == "best",
            resumed=carryover.data,
            report_every=self.search.report_every,
            has_folds=self.search.folds is not None,
            stop_or_go=self.stop_or_go,
            directions=tuple(self.search.goals.directions.values()),
            objectives=tuple(self.search.objectives or ()),
            choices={name: g.choices for name, g in self.space.genes.items() if g.choices},
            highs={name: g.high for name, g in self.space.genes.items() if g.high is not None},
            settled=carryover.settled,
            is_parallel=self.search.workers != 1 and self.search.backend != INLINE,
        )

    def options_for(self, name: str) -> Any:
        return self.options.get(name) or options_class(name)()

    def with_search(self, **changes: Any) -> Self:
        """Override [search] keys, as flags do. None leaves a key as it is."""
        changes = {key: value for key, value in changes.items() if value is not None}
        search = self._search_with(changes, "the flags")
        known = (*STRATEGIES, *BACKENDS, short_name(search.strategy))
        options = {name: table for name, table in self.options.items() if name in known}
        return replace(self, search=search, options=options, flags=self.flags | changes.keys())

    def with_order(self, changes: Mapping[str, Any]) -> Self:
        """Override [search] keys, as an order does. None removes a limit."""
        search = self._search_with(changes, "the order")
        overruled = {key: self.written(key) for key in changes} | dict(self.overruled)
        own_time = search.time if "time" in changes else self.own_time
        return replace(self, search=search, overruled=overruled, own_time=own_time)

    def written(self, key: str) -> Any:
        """Return a key of [search] as a resume without flags would have it."""
        return self.own_time if key == "time" else getattr(self.search, key)

    def _search_with(self, changes: Mapping[str, Any], source: str) -> SearchSettings:
        given = {key: getattr(self.search, key) for key in self.search.model_fields_set}
        return _checked_search(given | dict(changes), source)

    def as_stored(self) -> StoredConfig:
        """Give the keys that the user gave, as a run directory keeps them."""
        return StoredConfig(**json.loads(self.as_json()))

    def as_json(self) -> str:
        """Give the keys that the user gave, in a form that `parse_config` takes back."""

        def given(section: Section) -> dict[str, Any]:
            return section.model_dump(mode="json", exclude_unset=True, fallback=_plain)

        return json.dumps(
            {
                "search": given(self.search),
                "space": given(self.space),
                "evaluator": given(self.evaluator),
                "constraints": {name: given(bound) for name, bound in self.bounds.items()},
                "options": {name: given(options) for name, options in self.options.items()},
            }
        )


def checked_order(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the settings of an order, and return them as the config holds them."""
    settable = ", ".join(SETTABLE)
    if not given:
        raise InputError(f"give at least one of {settable}")
    for key in given:
        if key not in SETTABLE:
            hint = did_you_mean(key, SETTABLE) or " Change the config, and resume."
            raise InputError(f"an order can set {settable}, and not {key!r:.60}.{hint}")
    if "workers" in given and given["workers"] is None:
        raise InputError("workers needs a number")
    search = _checked_search({"direction": "minimize", **given}, "the order")
    return {key: getattr(search, key) for key in given}


def _checked_search(given: Mapping[str, Any], source: str) -> SearchSettings:
    checker = _Checker()
    search = checker.section(SearchSettings, given, ("search",))
    checker.conclude(source)
    return search


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def evaluator_class(key: str) -> type[Section]:
    found: type[Section] = pkgutil.resolve_name(EVALUATORS[key])
    return found


def options_class(name: str) -> type[Section]:
    return (strategy_class(name) if name in STRATEGIES else backend_class(name)).Options


def parse_config(
    data: Mapping[str, Any], folder: Path, source: str, is_asked: bool = False
) -> SearchConfig:
    """Raise one InputError that lists all that is wrong. Ask and tell needs no evaluator."""
    checker = _Checker()
    for name in data:
        if name not in TABLES:
            checker.note((name,), "unknown table." + (_hint(name, TABLES) or _known(TABLES)))
    tables = {name: checker.table(data.get(name, {}), (name,)) for name in TABLES}
    search = checker.section(SearchSettings, tables["search"], ("search",))
    config = SearchConfig(
        search=search,
        space=checker.section(SpaceSettings, tables["space"], ("space",)),
        evaluator=checker.evaluator(tables["evaluator"], is_asked),
        bounds=checker.constraints(tables["constraints"]),
        options=checker.options(tables["options"], search.strategy, folder),
        folder=folder,
        own_time=search.time,
    )
    if config.grows:
        if tables["space"]:
            checker.note(("space",), "an Optuna objective names its own genes: give no space.")
    elif "table" not in tables["evaluator"] and not any(
        map(tables["space"].get, ("name", "genes"))
    ):
        checker.note(("space",), 'give a name, such as "nb201", or genes of your own.')
    if "table" not in tables["evaluator"]:
        for name in (n for n, gene in config.space.genes.items() if gene.is_only_a_belief):
            checker.note(("space", "genes", name), "near goes with choices, or low and high.")
    checker.conclude(source)
    return config


class _Checker:
    """Collects problems. What it returns may be used only once `conclude` has passed."""

    def __init__(self) -> None:
        self._problems: list[str] = []

    def note(self, where: Location, message: str) -> None:
        self._problems.append(f"{'.'.join(map(str, where))}: {message}")

    def conclude(self, source: str) -> None:
        problems = list(dict.fromkeys(self._problems))
        if len(problems) > MOST_ERRORS_SHOWN:
            problems[MOST_ERRORS_SHOWN:] = [f"and {len(problems) - MOST_ERRORS_SHOWN} more"]
        if problems:
            raise InputError("\n  ".join([f"in {source}:", *problems]))

    def table(self, value: object, where: Location) -> Mapping[str, Any]:
        if isinstance(value, Mapping):
            return value
        self.note(where, f"must be a table, not {value!r:.60}.")
        return {}

    def section(self, model: type[S], value: object, where: Location) -> S:
        try:
            return model.model_validate(value)
        except ValidationError as error:
            for details in error.errors():
                self.note((*where, *details["loc"]), _explain(model, details))
            return model.model_construct()

    def evaluator(
        self, table: Mapping[str, Any], is_asked: bool
    ) -> EvaluatorSettings | TableSettings:
        kinds = [key for key in EVALUATORS if key in table]
        if is_asked and not kinds:
            return self.section(AskedSettings, table, ("evaluator",))
        if len(kinds) == 1:
            settings = self.section(evaluator_class(kinds[0]), table, ("evaluator",))
            assert isinstance(settings, EvaluatorSettings | TableSettings)
            return settings
        hint = "" if kinds else "".join(_typos(table, EVALUATORS))
        self.note(("evaluator",), f"give exactly one of {', '.join(EVALUATORS)}.{hint}")
        return TableSettings(table="")

    def constraints(self, table: Mapping[str, Any]) -> dict[str, Bound]:
        return {name: self.section(Bound, table[name], ("constraints", name)) for name in table}

    def options(
        self, table: Mapping[str, Any], strategy: str | type, folder: Path
    ) -> dict[str, Section]:
        own, checked = short_name(strategy), {}
        known = list(dict.fromkeys([*STRATEGIES, *BACKENDS, own]))
        for name, given in table.items():
            if name not in known:
                self.note(("options", name), "no strategy or backend." + did_you_mean(name, known))
            elif name != own:
                checked[name] = self.section(options_class(name), given, ("options", name))
            elif not str(strategy).startswith(FROM_PYTHON):
                model = strategy_class(strategy, folder).Options
                checked[name] = self.section(model, given, ("options", name))
        return checked


def _explain(model: type[BaseModel], details: ErrorDetails) -> str:
    match details["type"]:
        case "extra_forbidden":
            keys = _keys_at(model, details["loc"][:-1])
            return "unknown key." + (_hint(str(details["loc"][-1]), keys) or _known(keys))
        case "missing":
            return "required, but not given."
        case "value_error":
            return details["msg"].removeprefix("Value error, ")
        case "literal_error" if isinstance(details["input"], str):
            expected = [word.strip("',") for word in details["ctx"]["expected"].split()]
            hint = did_you_mean(details["input"].lower(), expected)
            return f"must be {details['ctx']['expected']}, not {details['input']!r:.60}.{hint}"
    return f"{details['msg'].replace('Input should', 'must')}, not {details['input']!r:.60}."


def _keys_at(model: type[BaseModel], where: Location) -> list[str]:
    for part in where:
        if key := model.model_fields.get(str(part)):
            model = next(_models_in(key.annotation), model)
    return list(model.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if not get_args(annotation) and isinstance(annotation, type):
        yield from [annotation] if issubclass(annotation, BaseModel) else []
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _hint(name: str, known: tuple[str, ...] | list[str]) -> str:
    if name in SearchSettings.model_fields:
        return " It belongs under [search]."
    return did_you_mean(name.lower(), known)


def _known(keys: tuple[str, ...] | list[str]) -> str:
    return f" There are: {', '.join(keys)}." if keys else " This table takes none."


def _typos(given: Mapping[str, Any], known: Mapping[str, Any]) -> Iterator[str]:
    for key in given:
        if hint := did_you_mean(key.lower(), known):
            yield f" {key!r} is unknown.{hint}"
