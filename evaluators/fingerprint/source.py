"""Read source files as syntax, in which comments, layout and Python's version have no part."""

import ast
import linecache
import os
import pickle
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from evaluators.fingerprint import code
from evaluators.fingerprint.code import digest
from evaluators.fingerprint.incidental import Incidental, process_start
from evaluators.fingerprint.syntax import (
    DEFINITIONS,
    WORKERS,
    assignments_in,
    bound_by,
    called,
    is_main_guard,
    starts_a_search,
    statements_in,
)

_COMMENT_MARKS = {"#": (".sh", ".bash", ".r", ".jl", ".rb", ".pl"), "//": (".js", ".ts")}
_COMMENT_MARKS |= {"--": (".lua",), "%": (".m",)}
_UNREAD_FIELDS = ("ctx", "kind", "type_comment", "returns", "type_ignores", "simple")
MOST_PARSED = 512
"""So many sources are kept parsed."""


class Source:
    """This is the syntax of a Python file, or of a notebook's cell."""

    def __init__(self, filename: str, text: str | bytes) -> None:
        self.filename = filename
        self._text = text
        self.tree = ast.parse(text)
        self.version = digest(text)

    @cached_property
    def incidental(self) -> Incidental:
        return Incidental(self.tree)

    @cached_property
    def _definitions(self) -> list[ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda]:
        kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
        return [node for node in ast.walk(self.tree) if isinstance(node, kinds)]

    @cached_property
    def _compiled(self) -> list[CodeType]:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return list(code.nested(compile(self._text, "", "exec", flags, dont_inherit=True)))

    def definition_of(self, loaded: CodeType) -> ast.AST | None:
        """Find a function's syntax, or return None if the file was edited since it was loaded."""
        if not self.is_older_than_this_process() and not any(
            (c.co_name, c.co_firstlineno) == (loaded.co_name, loaded.co_firstlineno)
            and code.compiled_digest(c) == code.compiled_digest(loaded)
            for c in self._compiled
        ):
            return None
        spans = [(line, column) for line, _, column, end in loaded.co_positions() if end]
        found = [
            node
            for node in self._definitions
            if getattr(node, "name", "<lambda>") == loaded.co_name
            and [*getattr(node, "decorator_list", ()), node][0].lineno == loaded.co_firstlineno
            and (not isinstance(node, ast.Lambda) or all(_holds(node.body, s) for s in spans))
        ]
        return found[-1] if found else None

    def setting(self, name: str) -> list[ast.stmt]:
        """Return the statements outside any function that give this variable its value."""
        return self._setting.get(name, [])

    @cached_property
    def _setting(self) -> dict[str, list[ast.stmt]]:
        found: dict[str, list[ast.stmt]] = {}
        for statement in statements_in(self.tree.body):
            parts = [statement]
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                parts = [
                    ast.copy_location(ast.Assign([target], value), statement)
                    for target, value in assignments_in(statement)
                ]
            for part in parts:
                for name in bound_by(part):
                    found.setdefault(name, []).append(part)
        return found

    def effects(self) -> list[ast.stmt]:
        """Return what importing the file does beside defining names, such as seeding."""
        return [
            statement
            for statement in statements_in(self.body(as_module=True))
            if not isinstance(statement, (*DEFINITIONS, ast.Import, ast.ImportFrom))
            and not bound_by(statement)
            and not starts_a_search(statement)
            and called(getattr(statement, "value", statement)) not in ("print", "add_argument")
        ]

    def body(self, as_module: bool) -> list[ast.stmt]:
        return [node for node in self.tree.body if not (as_module and is_main_guard(node))]

    def is_older_than_this_process(self) -> bool:
        return os.path.isfile(self.filename) and os.stat(self.filename).st_ctime < process_start()


def source_at(filename: str) -> Source | None:
    """Parse a file or a cell. Return None where there is no text, or it is no Python."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        if os.path.isfile(filename):
            return _parsed(filename, Path(filename).read_bytes())
        if filename == "<string>" and sys.argv[:1] == ["-c"] and "-c" in sys.orig_argv:
            return _parsed(filename, sys.orig_argv[sys.orig_argv.index("-c") + 1])
        if lines := linecache.getlines(filename):
            return _parsed(filename, "".join(lines))
    return None


def sources_of(namespace: Mapping[str, Any]) -> list[Source]:
    """Return a module's file, or every cell that a notebook has run."""
    if "__file__" in namespace or "_ih" not in namespace:
        is_script = namespace.get("__name__") in code.SCRIPT_MODULES
        source = source_at(namespace.get("__file__") or ("<string>" if is_script else ""))
        return [source] if source else []
    cells = []
    for text in namespace["_ih"]:
        with suppress(SyntaxError, ValueError):
            cells.append(_parsed("<cell>", text))
    return cells


@lru_cache(maxsize=MOST_PARSED)
def _parsed(filename: str, text: str | bytes) -> Source:
    return Source(filename, text)


def _holds(node: ast.expr, place: tuple[Any, Any]) -> bool:
    return (node.lineno, node.col_offset) <= place <= (node.end_lineno, node.end_col_offset)


def syntax_digest(syntax: ast.AST | Iterable[ast.AST]) -> str:
    """Docstrings, type hints, the order of imports and a search's own arguments do not count."""
    nodes = [syntax] if isinstance(syntax, ast.AST) else syntax
    return digest(_canonical([_WithoutIncidentals().visit(_copied(node)) for node in nodes]))


def as_function(statements: Iterable[ast.stmt], namespace: dict[str, Any]) -> FunctionType:
    """Wrap statements in a function that is never called, but shows which variables they use."""
    module = ast.parse("async def statements():\n for _ in (): pass")
    loop = next(node for node in ast.walk(module) if isinstance(node, ast.For))
    loop.body += [_AsFunctionBody().visit(_copied(statement)) for statement in statements]
    compiled = compile(ast.fix_missing_locations(module), "<statements>", "exec")
    return FunctionType(list(code.nested(compiled))[1], namespace)


def _copied(node: ast.AST) -> Any:
    return pickle.loads(pickle.dumps(node))  # this is quicker than `deepcopy`


class _WithoutIncidentals(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        if starts_a_search(node, within=False):
            node.args, node.keywords = [], []
        node.keywords = [k for k in node.keywords if not WORKERS.search(k.arg or "")]
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node


class _AsFunctionBody(_WithoutIncidentals):
    """This drops what is allowed only where the statements stood."""

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.AST:
        return ast.Pass()

    def visit_Return(self, node: ast.Return) -> ast.AST:
        return self.generic_visit(ast.Expr(node.value)) if node.value else node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        return ast.Pass() if node.names[0].name == "*" else node


def _canonical(node: object) -> object:
    """Empty fields are left out, as each version of Python adds some."""
    if isinstance(node, list):
        imports = sorted(
            (getattr(item, "level", 0), getattr(item, "module", "") or "", a.name, a.asname or "")
            for item in node
            if isinstance(item, ast.Import | ast.ImportFrom)
            for a in item.names
        )
        return [*imports, *(_canonical(item) for item in node if not _is_ignored(item))]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.JoinedStr):
        return _canonical([part for part in node.values if getattr(part, "value", None) != ""])
    if not isinstance(node, ast.AST):
        return node
    fields = ((n, _canonical(v)) for n, v in ast.iter_fields(node) if n not in _UNREAD_FIELDS)
    return type(node).__name__, [(name, v) for name, v in fields if v is not None and v != []]


def _is_ignored(node: object) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass | ast.Import | ast.ImportFrom)


def imported_by(statements: Iterable[ast.stmt]) -> Iterator[str]:
    """Yield the modules that may be imported. A relative name keeps its leading dots."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [[node.module], *([node.module, alias.name] for alias in node.names)]
            yield from ("." * node.level + ".".join(filter(None, name)) for name in names)


def is_script(path: Path) -> bool:
    if path.suffix.lower() in (".py", *(s for kind in _COMMENT_MARKS.values() for s in kind)):
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(2) == b"#!"
    return False


def script_lines(path: Path) -> list[str]:
    """Return the lines of a script in another language, without its comments and blank lines."""
    mark = next((m for m, kind in _COMMENT_MARKS.items() if path.suffix.lower() in kind), "#")
    text_or_comment = re.compile(rf"""("(?:\\.|[^"\\])*"|'[^']*')|(?:^|\s){mark}(?!!).*""")
    lines = path.read_text(errors="replace").splitlines()
    kept = (text_or_comment.sub(lambda found: found[1] or "", line).strip() for line in lines)
    return [line for line in kept if line]


def python_script(path: Path) -> Source | None:
    with path.open("rb") as file:
        is_python = path.suffix == ".py" or re.match(b"#!.*python", file.readline())
    return source_at(str(path)) if is_python else None


def script_digest(path: Path) -> str:
    """Hash a whole script in any language. One that is gone has a digest too."""
    try:
        source = python_script(path)
        return syntax_digest(source.tree) if source else digest(script_lines(path))
    except OSError:
        return digest(None)
