"""Read functions and source files: what they do, and which names they use."""

import ast
import dis
import hashlib
import itertools
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

SCRIPT_MODULES = ("__main__", "__mp_main__")
_OUR_PACKAGES = [Path(__file__).parents[2] / name for name in ("evo", "evaluators", "fidelity")]
_MUTATORS = {"append", "add", "extend", "insert", "update", "setdefault", "pop", "remove", "clear"}


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:16]


@cache
def is_library(filename: str) -> bool:
    path = Path(filename)
    homes = [Path(sysconfig.get_path("stdlib")), *_OUR_PACKAGES]
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or filename.startswith("<frozen") or any(map(path.is_relative_to, homes))


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def code_digest(function: FunctionType) -> str:
    """Comments, the docstring, line numbers and the file's name have no part in it."""

    def spelt(constant: object) -> object:
        if isinstance(constant, frozenset):
            return sorted(map(repr, constant))  # its own order differs between processes
        return constant.co_name if isinstance(constant, CodeType) else constant

    return digest(
        [
            (step.opname, spelt(step.argval) if step.opcode in dis.hasconst else step.argrepr)
            for code in nested(function.__code__)
            for step in dis.get_instructions(code)
            if step.opname not in ("NOP", "EXTENDED_ARG")
        ]
    )


def variables_of(function: FunctionType) -> dict[str, Any]:
    """Its globals, closure and defaults."""
    code = function.__code__
    found = {
        step.argval: function.__globals__[step.argval]
        for step in _steps(function)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__
    }
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            found[name] = cell.cell_contents
    parameters = reversed(code.co_varnames[: code.co_argcount])
    found.update(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
    return found | (function.__kwdefaults__ or {})


def changed_by(function: FunctionType) -> set[str]:
    """The outer variables that it assigns or adds to, such as a counter or a cache."""
    steps, names = _steps(function), set()
    for step, following in itertools.pairwise(steps):
        is_outer = step.opname.endswith("_GLOBAL") or (
            step.opname.endswith("_DEREF") and step.argval in function.__code__.co_freevars
        )
        is_method = following.opname in ("LOAD_METHOD", "LOAD_ATTR")
        if is_outer and ("STORE" in step.opname or (is_method and following.argval in _MUTATORS)):
            names.add(step.argval)
    if any(step.opname == "STORE_SUBSCR" for step in steps):
        variables = variables_of(function).items()
        names |= {name for name, value in variables if isinstance(value, dict) and not value}
    return names


def imports_of(function: FunctionType) -> Iterator[str]:
    module = ""
    for step in _steps(function):
        if step.opname == "IMPORT_NAME":
            yield (module := step.argval)
        elif step.opname == "IMPORT_FROM":
            yield f"{module}.{step.argval}"


def _steps(function: FunctionType) -> list[dis.Instruction]:
    return [step for code in nested(function.__code__) for step in dis.get_instructions(code)]


def read_source(path: Path, as_module: bool) -> tuple[str, list[str], list[str]]:
    """A Python file's digest, the modules that it imports, and its text constants.

    Comments and docstrings do not count, nor, in a module, what only a script would run.
    """
    tree = ast.parse(path.read_bytes())
    if as_module:
        tree.body = [node for node in tree.body if not is_main_guard(node)]
    modules, texts = [], []
    for node in ast.walk(tree):
        is_definition = isinstance(
            node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
        )
        if is_definition and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [[node.module], *([node.module, alias.name] for alias in node.names)]
            modules += [".".join(filter(None, name)) for name in names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.append(node.value)
    return digest(ast.dump(tree)), modules, texts


def is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "'__main__'" in ast.unparse(node.test)
