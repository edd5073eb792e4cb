"""What every kind of evaluator shares: its settings, and what they load inside a worker.

A config names a function as "file.py:name" or "package.module:name", and `resolve` imports it.
"""

import importlib
import importlib.util
import sys
import traceback
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, WithJsonSchema

from evaluators.errors import InputError, did_you_mean
from evaluators.job import Job

Function = Callable[..., Any]

# The name of a function passed from Python starts so, as no later process can load it.
FROM_PYTHON = "python:"

AFTER_IMPORT: list[Callable[[ModuleType], None]] = []
"""Each is called with a module that was imported by its file, which no import hook sees."""

_IMPORTED_HERE: set[Path] = set()


def name_of(reference: str | Function) -> str:
    """Return the text by which a run directory remembers a function."""
    if isinstance(reference, str):
        return reference
    function = getattr(reference, "func", reference)  # functools.partial
    return FROM_PYTHON + getattr(function, "__qualname__", type(function).__qualname__)


def short_name(reference: str | Function) -> str:
    """Return the function's own name, by which its results are called."""
    name = name_of(reference).rpartition(":")[2].rpartition(".")[2]
    return name if name.isidentifier() else "own"


def _check_form(reference: object) -> object:
    if callable(reference):
        return reference
    if isinstance(reference, str) and all(reference.strip().rpartition(":")):
        return reference.strip()
    raise ValueError(f'{reference!r} should look like "train.py:train" or "package.module:train"')


Reference = Annotated[
    str | Function,
    PlainValidator(_check_form),
    PlainSerializer(name_of, when_used="json"),
    WithJsonSchema({"type": "string"}),
]


def resolve(reference: str | Function, kind: str = "function", folder: Path = Path()) -> Function:
    """Import the function, relative to `folder`, or raise InputError."""
    if not isinstance(reference, str):
        return reference
    if reference.startswith(FROM_PYTHON):
        raise InputError(
            f"the {kind} {reference.removeprefix(FROM_PYTHON)} was given from Python, and only "
            'that program has it. Go on with that, or name it as "file.py:name".'
        )
    source, _, name = reference.rpartition(":")
    file = folder / source if source.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"{reference}: there is no file {file.absolute()}")
    try:
        module = _import_file(file.resolve()) if file else _import(source, folder)
    except (Exception, SystemExit) as error:
        raise InputError(f"{source} does not import: {_describe(error)}") from error
    function = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"{source} has no {kind} {name!r}.{did_you_mean(name, vars(module))}")
    return function  # type: ignore[no-any-return]


def _import(module: str, folder: Path) -> ModuleType:
    _put_on_path(folder.absolute())
    return importlib.import_module(module)


def _import_file(path: Path) -> ModuleType:
    return _import_source(path, path.read_bytes())


@cache
def _import_source(path: Path, source: bytes) -> ModuleType:
    """A file that was edited since an earlier search in this process is imported anew."""
    _put_on_path(path.parent)
    name = path.stem
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path):
        name = f"_user_{name}"  # such as the user's own evaluators.py
    elif name in sys.modules and path not in _IMPORTED_HERE:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Python's cached bytecode misses an edit of the same length within the same second.
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    _IMPORTED_HERE.add(path)
    for finish in AFTER_IMPORT:
        finish(module)
    return module


def _put_on_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _describe(error: BaseException) -> str:
    """Return the error and the line of the user's code that it came from, without a traceback."""
    own_files = ("<", __file__, importlib.__file__)
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((f for f in frames if not f.filename.startswith(own_files)), None)
    where = f" ({Path(frame.filename).name}, line {frame.lineno})" if frame else ""
    return f"{type(error).__name__}: {error}{where}"


ASKED = "ask and tell"


class Section(BaseModel):
    """This is a table of the config file."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


@dataclass(frozen=True)
class Context:
    """This is what an evaluator may know of its search before the first job."""

    space: str | None
    """This is the built-in space's name."""
    genes: frozenset[str]
    """These are the names of the user's own genes."""
    metric: str
    epochs: int
    wanted: frozenset[str]
    """These are the names that constraints bound."""
    device: str = "cpu"
    any_epoch_counts: bool = False
    """This says whether a candidate counts at its best epoch, whose checkpoint is then wanted."""
    resumed: str = ""
    """This is the fingerprint of the data that the search began with, if it is not new."""
    report_every: int = 1
    has_folds: bool = False
    stop_or_go: bool = False
    directions: tuple[str, ...] = ()
    """Each objective has its direction here."""
    objectives: tuple[str, ...] = ()
    """These are the objectives' names, where there are several. The first is `metric`."""
    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """This holds the values of each gene that lists its choices."""
    highs: Mapping[str, float] = field(default_factory=dict)
    """This holds the upper end of each gene that has a range."""
    settled: Mapping[str, float] = field(default_factory=dict)
    """The search's first worker gave these as `Evaluator.settled`. That worker itself has none."""
    is_parallel: bool = False
    """This says whether several jobs may run at once."""


@dataclass(frozen=True)
class Evaluator:
    train: Callable[[Job], Any]
    scores: Callable[[Job], Mapping[str, Any]] | None = None
    attributes: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None
    """This is what is known of a config before training, for constraints and reports."""
    data: str = ""
    """This is a fingerprint of the data and its split. A search does not resume if it changes."""
    account: str = ""
    """This is what was understood of the data. The user is shown it once, before any job."""
    left_out: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The evaluator cannot try these of the `choices` here. Its `account` says why."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """This is what else its results depend on, by a readable name.

    Workers and resumes must agree on it.
    """
    settled: Mapping[str, float] = field(default_factory=dict)
    """This is what is measured once for a search.

    Later workers and resumes find it in their context.
    """


class EvaluatorSettings(Section):
    """The [evaluator] table of an evaluator that runs in workers."""

    imports: ClassVar[tuple[str, ...]] = ()
    """`load` imports these slow modules, so a worker may import them while it waits."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Return the evaluator's identity. A search does not resume if it changes."""

    @property
    def cannot_pause(self) -> bool:
        """Say whether its jobs are stop-or-go, unless the config says otherwise."""
        return False

    @property
    def names_its_genes(self) -> bool:
        """Say whether the space, and any length that the config omits, are learnt from its jobs."""
        return False

    def sources(self) -> dict[str, object]:
        """Return the user's code, by its key: a `Reference`, a command's words, or None.

        A search does not resume unasked if it, or what it uses, has changed.
        """
        return {}

    def deciding(self) -> dict[str, object]:
        """Return the settings that change results, by key, beside `name` and the data's digest.

        A search does not resume unasked if they differ from those of its stored config.
        """
        return {}

    @abstractmethod
    def load(self, context: Context) -> Evaluator:
        """Import and load all that jobs need, or raise InputError. Each worker calls this once."""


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
    """With ask and tell there is no evaluator: the user asks for each job, and tells its result."""

    @property
    def name(self) -> str:
        return ASKED

    def load(self, context: Context) -> Evaluator:
        return self.evaluator_around(_trained_by_the_user)


def _trained_by_the_user(job: Job) -> None:
    raise AssertionError("such a job is handed out, and not run")
