"""Read compiled functions: what they do, which names they use, and which they change."""

import dis
import hashlib
import itertools
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

SCRIPT_MODULES = ("__main__", "__mp_main__")
MUTATORS = frozenset(
    {"append", "appendleft", "add", "extend", "insert", "update", "setdefault", "clear"}
    | {"pop", "popleft", "popitem", "remove", "discard"}
)
OUR_PACKAGES = ("evo", "evaluators", "fidelity")
_OUR_FOLDERS = [Path(__file__).parents[2] / name for name in OUR_PACKAGES]
_HOMES = tuple(f"{home}/" for home in (sysconfig.get_path("stdlib"), *_OUR_FOLDERS))
# These depend on a function's layout, or on what else its file imports.
_INCIDENTAL = ("NOP", "EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOT_TAKEN")
_STORES = ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE", "STORE_ATTR")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:16]


@cache
def is_library(filename: str) -> bool:
    if "/site-packages/" in filename or "/dist-packages/" in filename:
        return True
    return f"{Path(filename)}/".startswith(_HOMES) or filename.startswith("<frozen")


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def compiled_digest(whole: CodeType) -> str:
    """Hash a function whose source is not at hand. The hash holds for one version of Python."""

    def argument(step: dis.Instruction, code: CodeType) -> object:
        if step.opcode in dis.hasjrel:
            return sum(other.offset < step.argval for other in _steps(code))
        if step.opcode in dis.hasconst and step.arg is not None:
            return spelt(code.co_consts[step.arg])
        return step.argval

    return digest(
        [
            (step.opname.replace("METHOD", "ATTR"), argument(step, code))
            for code in nested(whole)
            for step in _steps(code)
        ]
    )


def spelt(constant: object) -> object:
    if isinstance(constant, frozenset):
        return sorted(map(repr, constant))  # its own order differs between processes
    return constant.co_name if isinstance(constant, CodeType) else constant


def variables_of(function: FunctionType) -> dict[str, Any]:
    """Return a function's globals, closure and defaults."""
    return globals_of(function) | bound_to(function)


def globals_of(function: FunctionType) -> dict[str, Any]:
    return {
        step.argval: function.__globals__[step.argval]
        for step in _all_steps(function)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__
    }


def bound_to(function: FunctionType) -> dict[str, Any]:
    """Return a function's closure and defaults."""
    code, found = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            found[name] = cell.cell_contents
    parameters = reversed(code.co_varnames[: code.co_argcount])
    found.update(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
    return found | (function.__kwdefaults__ or {})


def locals_of_running(function: str, filename: str) -> dict[str, Any]:
    """Return the variables of a call to this function that is under way, in whichever thread."""
    for top in sys._current_frames().values():
        for frame, _ in traceback.walk_stack(top):
            if (frame.f_code.co_qualname, frame.f_code.co_filename) == (function, filename):
                return dict(frame.f_locals)
    return {}


def rebound_by(function: FunctionType) -> set[str]:
    """Return the outer variables that a function assigns, such as a counter."""
    return {
        step.argval
        for step in _all_steps(function)
        if step.opname == "STORE_GLOBAL"
        or (step.opname == "STORE_DEREF" and step.argval in function.__code__.co_freevars)
    }


def changed_by(function: FunctionType) -> set[tuple[str, ...]]:
    """Return what a function changes in place, each as a variable, then attributes and keys."""
    found = set()
    for code in nested(function.__code__):
        steps = _steps(code)
        # A store's place in the source begins where the variable that it goes through does.
        stores = {_start(step): step for step in steps if step.opname in _STORES}
        for at, step in enumerate(steps):
            if not step.opname.startswith(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")):
                continue
            path = [step.argval[-1] if isinstance(step.argval, tuple) else step.argval]
            for link, after in itertools.pairwise(itertools.islice(steps, at + 1, None)):
                is_key = link.opname == "LOAD_CONST" and isinstance(link.argval, str)
                is_key &= "SUBSCR" in after.opname or after.opname == "COPY"
                if link.opname in _ATTRIBUTES or is_key:
                    path.append(link.argval)
                elif link.opname != "BINARY_SUBSCR" or len(path) == 1:
                    break
            if store := stores.get(_start(step)):
                is_named = store.opname == "STORE_ATTR" and store.argval != path[-1]
                found.add((*path, store.argval) if is_named else tuple(path))
            elif path[1:] and path[-1] in MUTATORS and not _takes_genes(steps[at:], len(path)):
                found.add(tuple(path[:-1]))
    return found


def _takes_genes(steps: list[dis.Instruction], chain: int) -> bool:
    """After `defaults.update(job.config)`, the other defaults are settings still."""
    words = [step.argval for step in steps[chain - 1 : chain + 2]]
    return words[0] == "update" and words[2:] == ["config"]


def attributes_of(function: FunctionType) -> Iterator[tuple[str, str]]:
    """Yield each attribute that a function reads, after the variable that owns it, or else ""."""
    for before, step in itertools.pairwise(_all_steps(function)):
        if step.opname in (*_ATTRIBUTES, "IMPORT_FROM"):
            is_variable = before.opname.startswith(("LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF"))
            yield str(before.argval) if is_variable else "", step.argval


def imports_of(function: FunctionType) -> Iterator[str]:
    module = ""
    for step in _all_steps(function):
        if step.opname == "IMPORT_NAME":
            yield (module := step.argval)
        elif step.opname == "IMPORT_FROM":
            yield f"{module}.{step.argval}"


def _start(step: dis.Instruction) -> object:
    place = step.positions
    return (place.lineno, place.col_offset) if place and place.col_offset is not None else step


def _all_steps(function: FunctionType) -> Iterator[dis.Instruction]:
    return (step for code in nested(function.__code__) for step in _steps(code))


@lru_cache(maxsize=256)
def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL]
