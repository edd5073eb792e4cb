"""Find the function that a config names as "file.py:name" or "package.module:name"."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from evaluators.errors import InputError, did_you_mean

Function = Callable[..., Any]

# The name of a function passed from Python starts so, as no later process can load it.
FROM_PYTHON = "python:"

AFTER_IMPORT: list[Callable[[ModuleType], None]] = []
"""Each is called with a module that was imported by its file, which no import hook sees."""

_IMPORTED_HERE: set[Path] = set()


def name_of(reference: str | Function) -> str:
    """The text by which a run directory remembers a function."""
    if isinstance(reference, str):
        return reference
    function = getattr(reference, "func", reference)  # functools.partial
    return FROM_PYTHON + getattr(function, "__qualname__", type(function).__qualname__)


def short_name(reference: str | Function) -> str:
    """The function's own name, for what it gives."""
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
    """The error and the line of the user's code that it came from, without a traceback."""
    own_files = ("<", __file__, importlib.__file__)
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((f for f in frames if not f.filename.startswith(own_files)), None)
    where = f" ({Path(frame.filename).name}, line {frame.lineno})" if frame else ""
    return f"{type(error).__name__}: {error}{where}"
