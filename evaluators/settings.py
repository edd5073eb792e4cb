"""What every kind of evaluator shares: its settings, and what they load inside a worker."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from evaluators.job import Job
from evaluators.references import Reference, name_of, resolve

ASKED = "ask and tell"


class Section(BaseModel):
    """A table of the config file."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True
    )


@dataclass(frozen=True)
class Context:
    """What an evaluator may know of its search before the first job."""

    space: str | None
    """The built-in space's name."""
    genes: frozenset[str]
    """The names of the user's own genes."""
    metric: str
    epochs: int
    wanted: frozenset[str]
    """The names that constraints bound."""
    device: str = "cpu"
    any_epoch_counts: bool = False
    """Whether a candidate counts at its best epoch, whose checkpoint is then wanted."""
    resumed: str = ""
    """The fingerprint of the data that the search began with, if it is not new."""
    report_every: int = 1
    stop_or_go: bool = False
    directions: tuple[str, ...] = ()
    """One for each objective."""
    objectives: tuple[str, ...] = ()
    """Their names, where there are several. The first is `metric`."""
    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The values of those genes that list theirs."""
    highs: Mapping[str, float] = field(default_factory=dict)
    """The upper ends of those that have a range."""
    settled: Mapping[str, float] = field(default_factory=dict)
    """What the search's very first worker gave as `Evaluator.settled`, unless this is that one."""
    is_parallel: bool = False
    """Whether several jobs may run at once."""


@dataclass(frozen=True)
class Evaluator:
    train: Callable[[Job], Any]
    scores: Callable[[Job], Mapping[str, Any]] | None = None
    attributes: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None
    """What is known of a config before training, for constraints and reports."""
    data: str = ""
    """A fingerprint of the data and its split. A search does not resume if it changes."""
    account: str = ""
    """What was understood of the data. The user is shown it once, before any job."""
    left_out: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Those of the `choices` that it cannot try here. Its account says why."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """What else its results depend on, by a readable name. Workers and resumes must agree on it."""
    settled: Mapping[str, float] = field(default_factory=dict)
    """What is measured once for a search. Later workers and resumes find it in their context."""


class EvaluatorSettings(Section):
    """The [evaluator] table of an evaluator that runs in workers."""

    imports: ClassVar[tuple[str, ...]] = ()
    """Slow modules that `load` imports, which a worker may import while it waits for its turn."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The evaluator's identity. A search does not resume if it changes."""

    @property
    def cannot_pause(self) -> bool:
        """Whether its jobs are stop-or-go, unless the config says otherwise."""
        return False

    @property
    def names_its_genes(self) -> bool:
        """Whether the space, and any length that the config omits, are learnt from its jobs."""
        return False

    def sources(self) -> dict[str, object]:
        """The user's code, by its key: a `Reference`, a command's words, or None.

        A search does not resume unasked if it, or what it uses, has changed.
        """
        return {}

    def deciding(self) -> dict[str, object]:
        """The settings that change results, by key, beside `name` and the data's digest.

        A search does not resume unasked if they differ from those of its stored config.
        """
        return {}

    @abstractmethod
    def load(self, context: Context) -> Evaluator:
        """Import and load all that jobs need. Called once in each worker; raises InputError."""


class UserCodeSettings(EvaluatorSettings):
    """The optional functions that may stand beside a user's own training code."""

    proxies: Reference | None = None
    """`scores(job) -> {name: number}`: cheap scores of an untrained candidate, of either sign."""
    attributes: Reference | None = None
    """`attributes(config) -> {name: number}`: what constraints can check before training."""

    def sources(self) -> dict[str, object]:
        return {"proxies": self.proxies, "attributes": self.attributes}

    def evaluator_around(self, train: Callable[[Job], Any]) -> Evaluator:
        return Evaluator(
            train,
            scores=None if self.proxies is None else resolve(self.proxies),
            attributes=None if self.attributes is None else resolve(self.attributes),
        )


class FunctionSettings(UserCodeSettings):
    """Your own training function."""

    function: Reference
    """`train(job)`, plain or `async def`, as "train.py:train" or "package.module:train"."""

    @property
    def name(self) -> str:
        return name_of(self.function)

    def sources(self) -> dict[str, object]:
        return super().sources() | {"function": self.function}

    def load(self, context: Context) -> Evaluator:
        function = resolve(self.function)
        # An object of our own, as LadderSearchCV makes, says itself what its results rest on.
        facts = getattr(function, "evoladder_facts", {})
        return replace(self.evaluator_around(function), facts=facts)


class AskedSettings(UserCodeSettings):
    """No evaluator: the user asks for each job, and tells its result."""

    @property
    def name(self) -> str:
        return ASKED

    def load(self, context: Context) -> Evaluator:
        return self.evaluator_around(_trained_by_the_user)


def _trained_by_the_user(job: Job) -> None:
    raise AssertionError("such a job is handed out, and not run")
