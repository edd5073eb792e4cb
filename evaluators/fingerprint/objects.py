"""Follow an evaluator through the user's own code, to the values and files that it uses."""

import argparse
import enum
import os
import re
import shlex
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from evaluators.fingerprint import code
from evaluators.fingerprint.arrays import array_digest
from evaluators.fingerprint.code import digest
from evaluators.references import resolve

_MOST_VALUES = 200_000
_MOST_ITEMS = 20_000
"""A longer list is sampled."""
_MOST_PATHS = 100
_DEEPEST = 12
_SCRIPT_SUFFIXES = (".sh", ".r", ".jl", ".js", ".ts", ".rb", ".pl", ".lua", ".m", ".jar")
# A script's settings often hold the search's own beside the evaluator's, and those may change.
_SEARCH_KEYS = ("budget", "time", "workers", "dir", "timeout", "trials", "n_trials")
# Environment variables that describe the place or the moment, or are secret.
_NO_SETTING = re.compile(
    r"^(CUDA|SLURM|PBS|RAY|PYTHON)|THREADS|RANK|HOST|PORT$|TMP|^(PWD|PATH|HOME|USER)$"
    r"|KEY|TOKEN|SECRET|PASSW"
)
_READERS_OF_ALL_ATTRIBUTES = {"vars", "__dict__", "asdict", "getattr", "model_dump"}


@dataclass(frozen=True)
class Fingerprint:
    code: dict[str, str] = field(default_factory=dict)
    """A digest for each function and source file. It holds for one version of Python."""
    values: dict[str, str] = field(default_factory=dict)
    """For each variable, `=` and the number that it is, or a digest."""
    paths: tuple[str, ...] = ()
    """The files and folders that it names. It may read them, or write them."""


def fingerprint(sources: Mapping[str, Any]) -> Fingerprint:
    """Of `EvaluatorSettings.sources`, once they have loaded, in their working directory."""
    walk = _Walk()
    for key, source in sources.items():
        if isinstance(source, list):
            walk.command(source)
        elif source is not None:
            walk.function(key, source)
    return walk.result()


class _Walk:
    """Libraries count by name alone: their state differs from process to process."""

    def __init__(self) -> None:
        self._folder = os.getcwd()
        self._code: dict[str, set[str]] = defaultdict(set)
        self._values: dict[str, set[str]] = defaultdict(set)
        self._paths: set[str] = set()
        self._seen: dict[int, object] = {}  # holding them keeps their ids from being reused
        self._waiting: deque[tuple[str, object]] = deque()
        self._unmentioned: list[tuple[str, str, object]] = []
        self._mentioned: set[str] = set()
        self._changing: set[str] = set()
        self._own_packages = set(code.SCRIPT_MODULES)
        self._left = _MOST_VALUES

    def function(self, key: str, reference: Any) -> None:
        function = resolve(reference)
        if isinstance(reference, str):
            self._own_packages.add(reference.rpartition(":")[0].partition(".")[0])
            module = sys.modules.get(getattr(function, "__module__", ""))
            if module and self._is_own(module.__name__) and module.__file__:
                self._source(Path(module.__file__), as_module=True, follow=False)
        self._waiting.append((f"the {key}", function))

    def command(self, words: list[str]) -> None:
        with suppress(ValueError):
            words = [*words, *shlex.split(" ".join(words[1:]))]  # as after `sh -c`
        for before, word in zip(["", *words], words, strict=False):
            path = Path(word.rpartition("=")[2])
            if before == "-m":
                self._import(word, Path())
                self._import(f"{word}.__main__", Path())
            elif not os.path.isfile(path):
                self._path(str(path))
            elif path.suffix == ".py":
                self._source(path, as_module=False, follow=True)
            elif path.suffix.lower() in _SCRIPT_SUFFIXES:
                self._code[self._relative(str(path))].add(digest(path.read_bytes()))
            elif before or not path.is_absolute():  # an interpreter is a library
                self._path(str(path))

    def result(self) -> Fingerprint:
        while self._waiting:
            while self._waiting:
                name, value = self._waiting.popleft()
                with suppress(Exception):  # the user's objects may do anything when looked at
                    self._values[name].add(self._digest(name, value, 0))
            self._take_mentioned_attributes()
        values = {n: v for n, v in self._values.items() if v and n not in self._changing}
        paths = tuple(sorted(self._paths)[:_MOST_PATHS])
        return Fingerprint(_merged(self._code), _merged(values), paths)

    def _take_mentioned_attributes(self) -> None:
        """Of a module or an object of settings, only what the code names can matter."""
        reads_all = not _READERS_OF_ALL_ATTRIBUTES.isdisjoint(self._mentioned)
        unmentioned, self._unmentioned = self._unmentioned, []
        for owner, name, value in unmentioned:
            is_plain = not name.startswith("_") and name not in _SEARCH_KEYS
            if name in self._mentioned or (reads_all and is_plain and owner not in sys.modules):
                self._waiting.append((f"{owner}.{name}", value))
            else:
                self._unmentioned.append((owner, name, value))

    def _digest(self, name: str, value: Any, depth: int) -> str:
        self._left -= 1
        if isinstance(value, enum.Enum):
            return digest(value.name)
        if value is None or isinstance(value, int | float):
            return "" if _is_of_the_moment(value) else f"={value}"
        if isinstance(value, str | PurePath):
            self._path(str(value))
            return digest(self._relative(str(value)))
        if isinstance(value, bytes | range):
            return digest(value)
        if self._left < 0 or depth > _DEEPEST:
            return ""
        if (of_array := array_digest(value)) is not None:
            return of_array
        if isinstance(value, dict | list | tuple | set | frozenset):
            return self._collection(name, value, depth + 1)
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            self._follow(name, value)
        return digest(
            (value if callable(value) and hasattr(value, "__name__") else type(value)).__name__
        )

    def _collection(self, name: str, value: Any, depth: int) -> str:
        def digests(items: Iterable[object]) -> list[str]:
            return [self._digest(name, item, depth) for item in items]

        if isinstance(value, list | tuple):
            return digest(len(value), digests(value[:: len(value) // _MOST_ITEMS + 1]))
        if len(value) > _MOST_ITEMS:
            return digest(len(value))
        if isinstance(value, dict):
            unused = set(_SEARCH_KEYS) - self._mentioned
            pairs = (
                (repr(k) if isinstance(k, str) else k, v)
                for k, v in value.items()
                if k not in unused
            )
            return digest(sorted(digests(pairs)))
        return digest(sorted(digests(value)))

    def _follow(self, name: str, value: Any) -> None:
        if isinstance(value, partial):
            self._waiting.append((name, value.func))
            self._waiting.append(("the partial's arguments", (value.args, sorted(value.keywords))))
            self._waiting += [(f"the argument {n}", v) for n, v in value.keywords.items()]
        elif isinstance(value, MethodType):
            self._waiting += [(name, value.__func__), ("self", value.__self__)]
        elif isinstance(value, FunctionType):
            self._function(name, value)
        elif isinstance(value, ModuleType):
            if self._is_own(value.__name__):
                self._unmentioned += [(value.__name__, *item) for item in vars(value).items()]
        elif isinstance(value, type):
            self._class(value)
        else:
            self._instance(name, value)

    def _function(self, name: str, function: FunctionType) -> None:
        variables, package = code.variables_of(function), str(function.__module__).partition(".")[0]
        if package not in self._own_packages and code.is_library(function.__code__.co_filename):
            wrapped = function.__code__.co_freevars  # as a decorator holds the user's function
            self._waiting += [
                (name, v) for n, v in variables.items() if n in wrapped and callable(v)
            ]
            return
        self._code[function.__code__.co_qualname].add(code.code_digest(function))
        self._changing |= code.changed_by(function)
        self._waiting += [item for item in variables.items() if not item[0].startswith("__")]
        for inner in code.nested(function.__code__):
            self._mentioned.update(inner.co_names)
            for text in (constant for constant in inner.co_consts if isinstance(constant, str)):
                self._mentioned.add(text)
                self._path(text)
                if "environ" in inner.co_names or "getenv" in inner.co_names:
                    self._environment(text)
        for module in code.imports_of(function):
            self._import(module, Path(function.__code__.co_filename).parent)

    def _class(self, kind: type) -> None:
        for owner in (owner for owner in kind.__mro__ if self._is_own(owner.__module__)):
            for name, member in vars(owner).items():
                member = getattr(member, "__func__", None) or getattr(member, "fget", member)
                if not isinstance(member, FunctionType):
                    if not name.startswith("__"):
                        self._unmentioned.append((owner.__name__, name, member))
                elif member.__code__.co_filename != "<string>":  # as a dataclass generates
                    self._waiting.append((f"{owner.__name__}.{name}", member))

    def _instance(self, name: str, value: object) -> None:
        kind, attributes = type(value), dict(getattr(value, "__dict__", {}))
        for slot in getattr(kind, "__slots__", ()):
            attributes[slot] = getattr(value, slot, None)
        self._waiting.append((name, kind))
        is_settings = isinstance(value, argparse.Namespace | SimpleNamespace)
        if is_settings or self._is_own(kind.__module__):
            self._unmentioned += [(name, *item) for item in attributes.items()]
        elif hasattr(kind, "get_params") or (hasattr(kind, "__len__") and not callable(value)):
            # An estimator's settings, or a data set with its tensors.
            self._waiting += [(f"{name}.{n}", v) for n, v in attributes.items() if n[0] != "_"]
        elif callable(value):
            self._waiting += [(name, held) for held in attributes.values() if callable(held)]

    def _is_own(self, module: str) -> bool:
        if module.partition(".")[0] in self._own_packages or module not in sys.modules:
            return True
        filename = vars(sys.modules[module]).get("__file__")
        return filename is not None and not code.is_library(filename)

    def _import(self, module: str, beside: Path) -> None:
        """A module that is imported only later, or by another process, is read as source."""
        for folder in (beside, Path()):
            stem = folder.joinpath(*module.split("."))
            for path in (Path(f"{stem}.py"), stem / "__init__.py"):
                if os.path.isfile(path) and not code.is_library(os.path.abspath(path)):
                    return self._source(path, as_module=True, follow=True)
        return None

    def _source(self, path: Path, as_module: bool, follow: bool) -> None:
        name = self._relative(os.path.abspath(path)).removeprefix("./")
        if name in self._code:
            return
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            found, modules, texts = code.read_source(path, as_module)
            self._code[name].add(found)
            if follow:
                for module in modules:
                    self._import(module, path.parent)
                for text in texts:
                    self._path(text)

    def _path(self, text: str) -> None:
        if 0 < len(text) < 1024 and len(self._paths) < _MOST_PATHS and os.path.exists(text):
            self._paths.add(self._relative(os.path.abspath(text)).removeprefix("./"))

    def _environment(self, name: str) -> None:
        if name.isidentifier() and name.isupper() and not _NO_SETTING.search(name):
            self._values[f"${name}"].add(digest(self._relative(os.environ.get(name, ""))))

    def _relative(self, text: str) -> str:
        """The project may have moved."""
        is_inside = text == self._folder or text.startswith(self._folder + os.sep)
        return "." + text[len(self._folder) :] if is_inside else text


def _is_of_the_moment(number: float | None) -> bool:
    """A clock's reading when the program began, as is kept for measuring time."""
    if not isinstance(number, float) or number.is_integer():
        return False
    if -60 <= time.time() - number < 86_400:  # the clock may have been set back
        return True
    # The counter's readings are as small as settings are, but have more digits than one types.
    return number > 100 and number != round(number, 4) and 0 <= time.perf_counter() - number < 600


def _merged(found: Mapping[str, set[str]]) -> dict[str, str]:
    return {
        name: min(digests) if len(digests) == 1 else digest(sorted(digests))
        for name, digests in found.items()
    }
