"""Send an evaluator to a worker, or name what cannot be sent.

The script's own classes go with it, and so does what the script has set in the user's other
modules, which a worker imports afresh.
"""

import argparse
import ast
import enum
import importlib
import importlib.abc
import importlib.machinery
import io
import marshal
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Self

import cloudpickle

from evaluators.errors import InputError
from evaluators.fingerprint import Fingerprint
from evaluators.fingerprint.arrays import is_array
from evaluators.fingerprint.code import MUTATORS, SCRIPT_MODULES, is_library, variables_of
from evaluators.fingerprint.source import MOST_PARSED, Source, sources_of
from evaluators.fingerprint.syntax import called, dotted, last_name
from evaluators.settings import AFTER_IMPORT
from evo.backends.runner import EvaluatorSpec

Dump = Callable[[object, int], bytes]
"""Such a function pickles a value, and raises if it cannot, or needs more than so many bytes."""

_MOST_UNTOUCHED_BYTES = 4_000_000
"""A larger value is sent only if some line of the program may have changed it."""
_SCALARS = (type(None), int, float, str, bytes, PurePath, enum.Enum)
_HOLDERS = (dict, list, tuple, set, frozenset, SimpleNamespace, argparse.Namespace)
_IN_PLACE = MUTATORS | {"fit", "set_params", "load_state_dict", "sort", "shuffle", "setattr"}


@dataclass(frozen=True)
class ModuleSettings:
    """These are the values that the script has set in modules. They unpickle without user code."""

    pickled: Mapping[str, Mapping[str, bytes]]
    """This holds, by module, each variable, and each attribute of a class as "Class.name"."""
    uncopied: Mapping[str, str]
    """These are what the script has set and cannot be sent, as "module.name", with the reason."""

    @classmethod
    def of_this_process(cls, dump: Dump, most_bytes: int, is_named: bool) -> Self:
        """Collect them in the script.

        An evaluator that `is_named` by its file runs as the files now are.
        """
        modules = users_modules()
        sources = {name: sources_of(vars(module)) for name, module in modules.items()}
        script = [
            s for s in sources_of(vars(sys.modules["__main__"])) if not is_library(s.filename)
        ]
        everywhere = [*script, *(source for found in sources.values() for source in found)]
        writes, known = [*map(_Writes.of, everywhere)], {n.rpartition(".")[2] for n in modules}
        assigned = {
            name
            for found in writes
            for owner, name in found.attributes
            if owner in found.imported or owner in known
        }
        changed = {name for found in writes for name in found.changed}
        filled = {name for found in writes for name in found.filled}
        pickled: dict[str, dict[str, bytes]] = {name: {} for name in modules}
        uncopied = {}
        for name, module in modules.items():
            may_be_outdated = is_named and not all(
                s.is_older_than_this_process() for s in sources[name]
            )
            may_be_outdated &= name.rpartition(".")[2] not in filled
            for chain, value in _variables_of(module):
                label, own = chain.rpartition(".")[2], sources[name]
                is_assigned = label in assigned or is_the_scripts(value)
                if not is_assigned and not _may_be_sent(chain, value, own):
                    continue
                if may_be_outdated and not (is_assigned or label in changed):
                    continue
                is_touched = is_assigned or label in changed or not _is_computed(chain, own)
                if not (is_touched or _is_plain(value)):
                    continue
                try:
                    room = most_bytes if is_touched else _MOST_UNTOUCHED_BYTES
                    pickled[name][chain] = dump(value, room)
                    most_bytes -= len(pickled[name][chain])
                except Exception as error:
                    if label in assigned and not _is_computed(chain, own):
                        uncopied[f"{name}.{chain}"] = str(error) or "it is too large"
        return cls({name: found for name, found in pickled.items() if found}, uncopied)

    def adopt(self, dump: Dump) -> None:
        """Arrange for a worker to take the values. Call it before any user's module is imported."""
        sys.meta_path.insert(0, adopter := _Adopter(self.pickled, dump))
        AFTER_IMPORT.append(adopter.settle)

    def refuse_if_lacking(self, made_of: Fingerprint) -> None:
        used = {name for part in made_of.parts.values() for name in part.values}
        for name, why in self.uncopied.items():
            if name in used or name.rpartition(".")[2] in used:
                raise InputError(
                    f"the script has set `{name}`, which the evaluator uses, and it cannot be sent "
                    f"to a worker ({why}). Set it inside the evaluator, or in its own module."
                )


class _Adopter(importlib.abc.MetaPathFinder):
    """This finder sets a module's variables once it has run, so that its importers see them."""

    def __init__(self, pickled: Mapping[str, Mapping[str, bytes]], dump: Dump) -> None:
        self._waiting, self._dump = dict(pickled), dump
        self._due: list[tuple[ModuleType, str, bytes]] = []
        self._depth = 0

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._waiting:
            return None
        specs = (
            finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self
        )
        spec = next(filter(None, specs), None)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._run(run, module)  # type: ignore[method-assign]
        return spec

    def _run(self, run: Callable[[ModuleType], None], module: ModuleType) -> None:
        self._depth += 1
        try:
            run(module)
        finally:
            self._depth -= 1
        self.settle(module)

    def settle(self, module: ModuleType) -> None:
        self._due += [(module, *item) for item in self._waiting.pop(module.__name__, {}).items()]
        due, self._due = self._due, []
        for setting in due:
            try:
                self._set(*setting)
            except (AttributeError, ImportError):  # it needs a module that is not yet whole
                if not self._depth:
                    raise
                self._due.append(setting)

    def _set(self, module: ModuleType, chain: str, pickled: bytes) -> None:
        kind, _, name = chain.rpartition(".")
        holder = getattr(module, kind, None) if kind else module
        try:
            is_same = self._dump(vars(holder)[name], len(pickled)) == pickled
        except Exception:
            is_same = False
        if holder is not None and not is_same:
            setattr(holder, name, pickle.loads(pickled))


def users_modules() -> dict[str, ModuleType]:
    """Return the imported modules that are the user's own, but for the script."""
    return {n: module for n, module in list(sys.modules.items()) if _is_the_users(n, module)}


def _is_the_users(name: str, module: object) -> bool:
    filename = vars(module).get("__file__") if type(module) is ModuleType else None
    is_source = isinstance(filename, str) and filename.endswith(".py") and not is_library(filename)
    return is_source and name not in SCRIPT_MODULES


def _variables_of(module: ModuleType) -> Iterator[tuple[str, Any]]:
    for name, value in list(vars(module).items()):
        if not name.isidentifier() or name.startswith("__") or isinstance(value, ModuleType):
            continue
        yield name, value
        is_its_class = isinstance(value, type) and value.__module__ == module.__name__
        if is_its_class and not issubclass(value, enum.Enum):
            for inner, held in vars(value).items():
                if not inner.startswith("_") and (_is_plain(held) or is_the_scripts(held)):
                    yield f"{name}.{inner}", held


def _may_be_sent(chain: str, value: object, own: Sequence[Source]) -> bool:
    """Rule out what each process makes for itself, and a second name for another's object."""
    if isinstance(value, type | FunctionType) and value.__name__ == chain:
        return False
    chains, is_scalar = {chain, chain.replace(".", ":")}, isinstance(value, _SCALARS)
    for source in own:
        found, statements = source.incidental, source.setting(chain)
        is_drawn = bool(chains & found.drawn) and not _is_plain(value)
        is_borrowed = any(isinstance(s, ast.ImportFrom) for s in statements)
        is_local = not chains.isdisjoint(found.momentary | found.located)
        if is_drawn or (is_local and not _is_holder(value)) or (is_borrowed and not is_scalar):
            return False
    return True


def _is_computed(chain: str, own: Sequence[Source]) -> bool:
    """Say whether the module itself gives it a value, not a blank for the script to fill."""
    statements = [statement for source in own for statement in source.setting(chain)]
    return any(not isinstance(getattr(s, "value", s), ast.Constant) for s in statements)


@dataclass(frozen=True)
class _Writes:
    """These are the names whose values the lines of one source may change."""

    attributes: set[tuple[str, str]]
    """It assigns these attributes. Each follows the first name of its owner."""
    imported: set[str]
    """These are the owners that it has imported."""
    changed: set[str]
    """It declares these global, or changes them in place."""
    filled: set[str]
    """It hands these to code that may set any attribute, as `setattr` and argparse do."""

    @classmethod
    @lru_cache(maxsize=MOST_PARSED)
    def of(cls, source: Source) -> Self:
        found = cls(set(), set(), set(), set())
        for node in ast.walk(source.tree):
            if isinstance(node, ast.Global | ast.Call | ast.Attribute | ast.Subscript):
                found._read(node)
        for owner, _ in found.attributes:
            if any(isinstance(s, ast.Import | ast.ImportFrom) for s in source.setting(owner)):
                found.imported.add(owner)
        return found

    def _read(self, node: ast.AST) -> None:
        is_store = isinstance(getattr(node, "ctx", None), ast.Store)
        if isinstance(node, ast.Global):
            self.changed.update(node.names)
        elif isinstance(node, ast.Call):
            given = [*node.args, *(keyword.value for keyword in node.keywords)]
            self.filled.update(last_name(dotted(argument)) for argument in given)
        elif isinstance(node, ast.Attribute):
            if node.attr == "__dict__":
                self.filled.add(last_name(dotted(node.value)))
            if is_store:
                self.attributes.add((dotted(node.value).partition(".")[0], node.attr))
        if is_store or called(node) in _IN_PLACE:
            for part in ast.walk(node):
                self.changed.add(getattr(part, "attr", None) or getattr(part, "id", ""))


def _is_holder(value: object) -> bool:
    return isinstance(value, _HOLDERS) or is_dataclass(value)


def _is_plain(value: object) -> bool:
    is_data = isinstance(value, (*_SCALARS, *_HOLDERS)) or is_array(value)
    return is_data or not (callable(value) or is_library(_file_of(type(value))))


def _file_of(kind: type) -> str:
    return getattr(sys.modules.get(kind.__module__), "__file__", None) or "<frozen>"


def is_the_scripts(value: object) -> bool:
    return isinstance(value, type | FunctionType) and value.__module__ in SCRIPT_MODULES


MOST_BYTES = 2_000_000_000
"""An evaluator may have this size, as each worker gets its own copy in one message."""
_MOST_SPARE_BYTES = 1_000_000
_MOST_ITEMS = 1000
_DEEPEST = 30


@dataclass(frozen=True)
class PackedEvaluator:
    """This is an evaluator as it is sent. It unpickles without any code of the user's."""

    pickled: bytes
    """This holds the spec, and then the script's classes and functions that it uses, by name."""
    spare_classes: Mapping[str, bytes]
    """These are the script's other classes, which a file that the evaluator unpickles may need."""
    modules: tuple[str, ...]
    """These are the modules and files that loading it begins by importing."""
    settings: ModuleSettings

    @classmethod
    def of(cls, spec: EvaluatorSpec) -> Self:
        script = dict(vars(sys.modules["__main__"]))
        if script["__name__"] == "__mp_main__":  # as in a child that multiprocessing has spawned
            cloudpickle.register_pickle_by_value(sys.modules["__main__"])
        file = _BoundedFile(MOST_BYTES)
        pickler = _Pickler(file)
        try:
            pickler.dump(spec)
            pickler.dump({n: v for n, v in script.items() if id(v) in pickler.of_the_script})
        except Exception as error:
            raise InputError(_refusal(spec, error)) from None
        spare = {}
        for name, value in script.items():
            if isinstance(value, type) and is_the_scripts(value):
                with suppress(Exception):
                    spare[name] = _dump(value, _MOST_SPARE_BYTES)
        named = (s for s in spec.settings.sources().values() if isinstance(s, str))
        files = (reference.rpartition(":")[0] for reference in named)
        modules = [*pickler.modules, *spec.settings.imports, *files]
        first = tuple(module for module in modules if module not in SCRIPT_MODULES)
        is_named = not any(map(callable, spec.settings.sources().values()))
        settings = ModuleSettings.of_this_process(_dump, MOST_BYTES - file.tell(), is_named)
        return cls(file.getvalue(), spare, first, settings)

    def unpack_in_worker(self) -> EvaluatorSpec:
        """Unpack the spec, and put the script's classes in `__main__`, where `pickle` looks for
        them.
        """
        self.settings.adopt(_dump)
        unpickler = pickle.Unpickler(io.BytesIO(self.pickled))
        spec: EvaluatorSpec = unpickler.load()
        script = vars(sys.modules["__main__"])
        script.update(unpickler.load())

        def spare_class(name: str) -> Any:
            if name not in self.spare_classes:
                raise AttributeError(f"a worker has no {name!r} of the script's")
            return script.setdefault(name, pickle.loads(self.spare_classes[name]))

        script["__getattr__"] = spare_class
        return spec


class _TooLarge(Exception):
    pass


class _BoundedFile(io.BytesIO):
    def __init__(self, most: int) -> None:
        super().__init__()
        self._most = most

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._most:
            raise _TooLarge
        return super().write(pickle.PickleBuffer(data).raw())


class _ByteCounter:
    size = 0

    def write(self, data: Any) -> None:
        self.size += memoryview(data).nbytes


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: object, without: frozenset[int] = frozenset()) -> None:
        super().__init__(file)
        self.of_the_script: set[int] = set()
        self.modules: dict[str, None] = {}
        self._without = without

    def reducer_override(self, value: object) -> Any:
        if id(value) in self._without:
            return int, ()
        if isinstance(value, CodeType):  # cloudpickle drops its file, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if is_the_scripts(value):
            self.of_the_script.add(id(value))
        elif isinstance(value, ModuleType):
            self.modules[value.__name__] = None
            # cloudpickle knows plain modules only, and a lazy one is of a class of its own.
            if type(value) is not ModuleType and sys.modules.get(value.__name__) is value:
                return importlib.import_module, (value.__name__,)
        elif isinstance(value, type | FunctionType) and value.__module__ in sys.modules:
            self.modules[value.__module__] = None
        return super().reducer_override(value)


def _dump(value: object, most_bytes: int) -> bytes:
    _Pickler(file := _BoundedFile(most_bytes)).dump(value)
    return file.getvalue()


@dataclass(frozen=True)
class _Variable:
    name: str
    value: Any
    user: str
    """This names the function or class that holds the variable."""


def _refusal(spec: EvaluatorSpec, error: Exception) -> str:
    """Go down from the evaluator, each time to the part that cannot be sent, or is the largest."""
    found = _Variable("the evaluator", spec.settings.sources(), "")
    parts = [_Variable(f"the {key}", value, "") for key, value in found.value.items()]
    above: frozenset[int] = frozenset()  # left out, as a part may refer back to the whole
    size = float(MOST_BYTES)
    least = MOST_BYTES / 20 if isinstance(error, _TooLarge) else float("inf")
    while len(above) < _DEEPEST:
        sizes = [(_size_of(p.value, above), p) for p in parts if id(p.value) not in above]
        largest, part = max(sizes, key=lambda pair: pair[0], default=(0.0, found))
        if largest < least:
            break
        found, size, above = part, largest, above | {id(part.value)}
        parts = list(islice(_parts_of(found), _MOST_ITEMS))
    culprit = f"`{found.name}`, which {found.user} uses," if found.user else found.name
    if isinstance(error, _TooLarge):
        return (
            f"the evaluator cannot be sent to a worker: it holds over {MOST_BYTES / 1e9:g} GB, "
            f"and {culprit} takes {size / 1e9:.2g} GB. Save that to a file, and load it inside "
            "the evaluator; with numpy.load(path, mmap_mode='r'), all workers share one copy."
        )
    return (
        f"the evaluator cannot be sent to a worker: {culprit} is a {type(found.value).__name__} "
        f"({error}). Open files, locks and connections inside the evaluator, or in a module that "
        "it imports."
    )


def _size_of(value: object, without: frozenset[int]) -> float:
    """Return the size of the pickled value, which is infinite if it cannot be sent."""
    try:
        _Pickler(counter := _ByteCounter(), without).dump(value)
    except Exception:
        return float("inf")
    return counter.size


def _parts_of(whole: _Variable) -> Iterator[_Variable]:
    name, value, user = whole.name, whole.value, whole.user
    if isinstance(value, FunctionType):
        yield from (_Variable(n, v, value.__qualname__) for n, v in variables_of(value).items())
    elif isinstance(value, partial):
        user = f"the partial of {getattr(value.func, '__qualname__', name)}"
        yield _Variable(name, value.func, whole.user)
        yield from (_Variable(f"args[{n}]", v, user) for n, v in enumerate(value.args))
        yield from (_Variable(n, v, user) for n, v in value.keywords.items())
    elif isinstance(value, MethodType):
        yield _Variable(name, value.__func__, user)
        yield _Variable("self", value.__self__, value.__func__.__qualname__)
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        yield from (_Variable(f"{name}[{key!r:.40}]", v, user) for key, v in items)
    elif hasattr(value, "__dict__"):
        if not user:  # the evaluator is this object
            name, user = "self", type(value).__name__
        public = [(n, v) for n, v in vars(value).items() if not n.startswith("__")]
        yield from (_Variable(f"{name}.{n}", v, user) for n, v in public)
        yield _Variable(type(value).__name__, type(value), user)
