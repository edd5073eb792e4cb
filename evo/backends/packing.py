"""Send an evaluator to a worker, with the script's own classes, or name what cannot be sent."""

import importlib
import io
import marshal
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Self

import cloudpickle

from evaluators.errors import InputError
from evaluators.fingerprint.code import SCRIPT_MODULES, variables_of
from evo.backends.modules import ModuleSettings, is_the_scripts
from evo.backends.runner import EvaluatorSpec

MOST_BYTES = 2_000_000_000
"""Each worker gets its own copy, in one message."""
_MOST_SPARE_BYTES = 1_000_000
_MOST_ITEMS = 1000
_DEEPEST = 30


@dataclass(frozen=True)
class PackedEvaluator:
    """It unpickles without any code of the user's."""

    pickled: bytes
    """The spec, and then those of the script's classes and functions that it uses, by name."""
    spare_classes: Mapping[str, bytes]
    """The script's other classes, which a file that the evaluator unpickles may need."""
    modules: tuple[str, ...]
    """The modules and files that loading it begins by importing."""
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
        """`pickle` and `torch.save` look for the script's classes in this process's `__main__`."""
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
    """The function or class that holds it."""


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
    """Infinite, if it cannot be sent."""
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
