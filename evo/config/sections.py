"""The tables of the config file that belong to the engine."""

import os
import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from evaluators.errors import did_you_mean
from evaluators.settings import Reference, Section, name_of
from evo.backends import BACKENDS, INLINE, MOST_WORKERS
from evo.core.budget import PROXY_RATIO
from evo.core.objectives import MOST_OBJECTIVES, Direction, Objectives
from evo.strategies import located

MOST_EPOCHS = 1_000_000_000
MOST_REPORTS = 1_000_000
MOST_SOURCES = 32
GRACE_SECONDS = 30

_TOO_MANY = "With more, nearly every candidate is on the front: make the rest constraints"
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*([dhms])\s*"


def _seconds(duration: object) -> object:
    if not isinstance(duration, str):
        return duration
    text = re.sub(r"(?<=\d)$", "s", duration.strip().lower())
    ends_bare = not duration.strip()[-1:].isalpha()
    parts = re.findall(_DURATION_PART, text)
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text) or (ends_bare and len(parts) > 1):
        raise ValueError(f'{duration!r} is no duration: write it as "45s", "1h30m" or "2d"')
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)


def _one_of(name: str, known: list[str]) -> str:
    if name not in known:
        raise ValueError(f"{name!r} is not one of {', '.join(known)}.{did_you_mean(name, known)}")
    return name


def _strategy(reference: object) -> object:
    if isinstance(reference, str):
        located(reference)
    elif not isinstance(reference, type):
        raise ValueError(f'must be a name, "file.py:Class" or a class, not {reference!r:.60}')
    return reference


StrategyReference = Annotated[
    str | type,
    PlainValidator(_strategy),
    PlainSerializer(name_of, when_used="json"),
    WithJsonSchema({"type": "string"}),
]
Duration = Annotated[
    float,
    Field(ge=0, allow_inf_nan=False),
    BeforeValidator(_seconds, json_schema_input_type=float | str),
]
Epoch = Annotated[int, Field(ge=1, le=MOST_EPOCHS)]


def _requiring_either(schema: dict[str, Any]) -> None:
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["objectives"]}]


def _path_as_text(path: object) -> object:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


class SourceSettings(Section):
    """An earlier search in `warm_start`, where its path alone is not enough."""

    path: Annotated[str, BeforeValidator(_path_as_text)] = Field(min_length=1)
    """A run directory, a table, Optuna's SQLite file, or a study's trials as CSV."""
    study: str | None = None
    """Which of the studies in Optuna's file. By default each is a source."""
    metric: str | None = None
    """Which of its metrics. By default this search's if it has that, or else its own."""
    direction: Direction | None = None
    """Whether higher or lower is better in it. A table or a CSV file does not say."""

    @property
    def key(self) -> str:
        """Under which a run keeps what it read."""
        return self.model_dump_json(exclude_none=True)

    def location(self, folder: Path) -> Path:
        return folder / os.path.expanduser(self.path.removeprefix("sqlite:///"))


def _sources(given: object) -> object:
    """One source needs no list, and a path no table."""
    listed = given if isinstance(given, list | tuple) else [given]
    return [{"path": item} if isinstance(item, str | os.PathLike) else item for item in listed]


class SearchSettings(Section):
    """What to optimise, for how long, and with what."""

    model_config = ConfigDict(json_schema_extra=_requiring_either)

    metric: str = Field("value", min_length=1)
    """The reported metric to optimise. It must not be one of the test set, such as `test_acc`."""
    direction: Literal["maximize", "minimize"]
    """Whether higher or lower is better. Not needed with `objectives`."""
    objectives: dict[str, Direction] | None = None
    """Two to four metrics or attributes, as in `{ val_acc = "maximize", params = "minimize" }`.
    The first stands for `metric` and `direction`."""
    score: Literal["last", "best"] = "last"
    """The epoch at which a candidate counts. With `best`, that epoch's checkpoint is kept."""
    budget: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The total cost, in full trainings. Give this, `time`, `target` or `patience`."""
    time: Duration | None = None
    """How long each invocation may run, such as "8h". The search then stops, and can be resumed."""
    target: float | None = Field(None, allow_inf_nan=False)
    """Finish once the best is this good."""
    patience: float | None = Field(None, gt=0, allow_inf_nan=False)
    """Finish after this many full trainings' worth without a better one, or a gain to the front."""
    epochs: Epoch | None = None
    """The length of a full training. Leave it out for a table or a single-fidelity black box."""
    folds: int | None = Field(None, ge=2, le=MOST_REPORTS)
    """In place of `epochs`: the folds of a cross-validation, or seeds or test problems. The job
    reports each one's score, and poor candidates are dropped after the first or second."""
    rungs: list[Epoch] | None = Field(None, min_length=1, max_length=64)
    """The epochs at which a candidate may be stopped. By default, a geometric series."""
    report_every: Epoch = 1
    """Where `epochs` counts steps: how many lie between reports. Rungs fall on its multiples."""
    stop_or_go: bool | None = None
    """For code that cannot pause: at each rung a job goes on in place, or is stopped for good."""
    proxy_ratio: float = Field(PROXY_RATIO, gt=0, allow_inf_nan=False)
    """The seconds that proxies may take for each second of training. Raise it for good ones."""
    strategy: StrategyReference = "ladder"
    """`ladder`, `mpenas`, `hotnas`, `rea`, `random`, an installed plug-in, or "file.py:Class"."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The source of all the search's randomness, and of each job's seed."""
    start: list[dict[str, Any] | str] = Field(default_factory=list)
    """Your own candidates, trained fully before any other. Genes that you leave out are drawn."""
    warm_start: Annotated[
        list[SourceSettings],
        BeforeValidator(_sources, json_schema_input_type=list[str | SourceSettings] | str),
    ] = Field(default_factory=list, max_length=MOST_SOURCES)
    """Earlier searches to take advice from: run directories, tables and Optuna's studies."""
    callbacks: list[Reference] = Field(default_factory=list)
    """Functions that get each event once it is on disk, such as `["log.py:on_event"]`."""
    workers: int | None = Field(None, ge=1, le=MOST_WORKERS)
    """Jobs at a time. By default one a GPU, or else one a core up to 4; on a table, 4."""
    devices: Literal["cpu"] | list[int] | None = None
    """The GPUs to use, such as `[0, 2]`, counted among those visible; or "cpu". By default all."""
    gpus_per_job: int = Field(1, ge=1)
    """How many GPUs each worker sees, for an evaluator that spreads a job over several."""
    backend: str | None = None
    """`process`, `task`, `ray` or `inline`. By default `task` for an `async def`, or `process`."""
    timeout: Duration | None = Field(None, gt=0)
    """A job that takes longer is killed, and fails."""
    grace: Duration = GRACE_SECONDS
    """How long jobs have to save after a stop request."""
    retries: int = Field(2, ge=0)
    """How often a job is tried again after its worker's death."""
    max_failures: int = Field(8, ge=1)
    """The search stops after this many failures in a row; four times as many after a success."""
    recycle_jobs: int | None = Field(None, ge=1)
    """Replace a worker after this many jobs."""
    recycle_memory: ByteSize | None = None
    """Replace a worker that holds more between jobs. By default 80% of its share of memory."""
    checkpoint_limit: ByteSize | None = None
    """Such as "50GB". Past it, the least promising checkpoints are deleted; never the front's."""
    journal: Literal["auto", "wal", "rollback"] = "auto"
    """SQLite's journal. `auto` takes `rollback` on a network file system, where WAL is unsafe."""

    @property
    def goals(self) -> Objectives:
        others = tuple((self.objectives or {}).items())[1:]
        return Objectives(self.metric, self.direction, self.score, others)

    @model_validator(mode="before")
    @classmethod
    def _led_by_the_first_objective(cls, given: Any) -> Any:
        if not isinstance(given, Mapping) or given.get("objectives") is None:
            return given
        # Whatever is wrong with the objectives is said of them, and not again of these two.
        lead = {"direction": "maximize"}
        if isinstance(given["objectives"], Mapping):
            for name, direction in list(given["objectives"].items())[:1]:
                if isinstance(name, str) and name:
                    lead["metric"] = name
                if direction == "minimize":
                    lead["direction"] = direction
        return {**lead, **given}

    @model_validator(mode="before")
    @classmethod
    def _an_epoch_for_each_fold(cls, given: Any) -> Any:
        folds = given.get("folds") if isinstance(given, Mapping) else None
        is_valid = type(folds) is int and 2 <= folds <= MOST_REPORTS
        return {"epochs": folds, **given} if is_valid else given

    @field_validator("objectives", mode="before")
    @classmethod
    def _two_to_four(cls, given: object) -> object:
        if given is None:
            return None
        if not isinstance(given, Mapping):
            raise ValueError(
                'give each its direction, as in { val_acc = "maximize", params = "minimize" }'
            )
        if not 2 <= len(given) <= MOST_OBJECTIVES:
            raise ValueError(
                f"give two to four, not {len(given)}. "
                + ("For one, use metric and direction" if len(given) < 2 else _TOO_MANY)
            )
        if "" in given:
            raise ValueError("an objective needs a name")
        return given

    @field_validator("backend")
    @classmethod
    def _known_backend(cls, name: str | None) -> str | None:
        return name and _one_of(name, [*BACKENDS, INLINE])

    @field_validator("devices", mode="before")
    @classmethod
    def _gpus_or_cpu(cls, given: object) -> object:
        """Also as a flag or torch would spell them: "0,2", 1 or "cuda:1"."""
        if given is None or str(given).strip().lower() == "cpu":
            return given and "cpu"
        items = given if isinstance(given, list | tuple | range) else str(given).split(",")
        names = [str(item).strip().lower().removeprefix("cuda:") for item in items]
        if not names or not all(name.isdecimal() for name in names):
            raise ValueError(
                f'give "cpu", or the numbers of NVIDIA GPUs, such as [0, 2], not {given!r:.60}. '
                "Leave it out for all of them"
            )
        if len(set(map(int, names))) < len(names):
            raise ValueError("a GPU is named twice. For several jobs on one, raise workers")
        return list(map(int, names))

    @field_validator("rungs")
    @classmethod
    def _rising(cls, rungs: list[int] | None) -> list[int] | None:
        if rungs and any(low >= high for low, high in pairwise(rungs)):
            raise ValueError(f"they must rise, unlike {rungs}")
        return rungs

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        first = next(iter((self.objectives or {}).items()), None)
        if first and first != (self.metric, self.direction):
            raise ValueError("objectives stand for metric and direction: remove those two")
        if self.devices == "cpu" and self.gpus_per_job > 1:
            raise ValueError('gpus_per_job cannot go with devices = "cpu"')
        if self.folds and (self.epochs, self.report_every, self.score) != (self.folds, 1, "last"):
            raise ValueError(
                "with folds, a candidate counts by its mean over all of them, and each is "
                "trained whole: remove epochs, report_every and score"
            )
        if self.rungs and self.epochs and self.rungs[-1] > self.epochs:
            raise ValueError(f"the rung {self.rungs[-1]} is past epochs = {self.epochs}")
        epochs, every = self.epochs or (self.rungs or [1])[-1], self.report_every
        if every > epochs:
            raise ValueError(f"report_every = {every} needs epochs of at least that")
        if epochs > MOST_REPORTS * every:
            raise ValueError(
                f"epochs may be at most {MOST_REPORTS} times report_every. If they are steps, "
                "give how many lie between reports as report_every"
            )
        if unreported := [rung for rung in self.rungs or () if rung % every and rung != epochs]:
            raise ValueError(
                f"the rung {unreported[0]} is never reported with report_every = {every}"
            )
        return self


class Bound(Section):
    """Bounds on one attribute or reported metric, such as `params = { max = 1e6 }`."""

    min: float | None = Field(None, allow_inf_nan=False)
    """The lowest feasible value."""
    max: float | None = Field(None, allow_inf_nan=False)
    """The highest feasible value."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give a min, a max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self


class TableSettings(Section):
    """A table of recorded results, searched on a simulated clock."""

    table: str
    """A CSV, gzipped CSV or Parquet file."""
    resumable: bool = True
    """False where the shorter runs are separate schedules, so that a promotion starts again."""
