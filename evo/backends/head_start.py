"""Import an evaluator's libraries without running any of the user's code.

Only the first worker loads the evaluator at first, as that may download data or fill a cache. But
most of a load is imports, and the other workers can do those meanwhile.
"""

import ast
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

from evaluators.fingerprint.code import is_library
from evaluators.fingerprint.syntax import is_main_guard


class _UsersCodeComesNext(Exception):
    """The user's code may set what a later import reads, such as an environment variable."""


def import_libraries(sources: Iterable[str]) -> None:
    """Import the libraries that these modules and files begin with.

    The real load reports faults.
    """
    seen: set[Path] = set()
    with suppress(Exception, SystemExit):
        for source in sources:
            if source.endswith(".py"):
                file = Path(source).resolve()
                _follow_file(file, "", [str(file.parent), *sys.path], seen)
            else:
                _follow_import(source, (), [str(Path.cwd()), *sys.path], seen)


def _follow_import(module: str, names: Iterable[str], path: list[str], seen: set[Path]) -> None:
    top = module.partition(".")[0]
    found = PathFinder.find_spec(top, path)
    places = [found.origin] if found and found.origin else _folders_of(found)
    if all(map(is_library, places)) and (found or top in sys.modules):
        __import__(module, fromlist=list(names))
    elif found is None and top not in sys.builtin_module_names:
        raise _UsersCodeComesNext  # such as a project that is installed in editable mode
    elif folders := _follow_users_module(module, path, path, seen):
        for name in names:
            if inner := PathFinder.find_spec(name, folders):
                _follow_file(Path(str(inner.origin)), module, path, seen)


def _follow_users_module(
    module: str, folders: list[str], path: list[str], seen: set[Path]
) -> list[str]:
    """Follow each package on the way, then the module. Return its folders, if it is a package."""
    parts = module.split(".")
    for depth, part in enumerate(parts, 1):
        found = PathFinder.find_spec(part, folders)
        folders = _folders_of(found)
        if found and found.origin:
            package = ".".join(parts[: depth if folders else depth - 1])
            _follow_file(Path(found.origin), package, path, seen)
    return folders


def _follow_file(file: Path, package: str, path: list[str], seen: set[Path]) -> None:
    if file in seen:
        return
    seen.add(file)
    for statement in ast.parse(file.read_bytes()).body:
        match statement:
            case ast.Import(aliases):
                for alias in aliases:
                    _follow_import(alias.name, (), path, seen)
            case ast.ImportFrom(module, aliases, level):
                name = resolve_name("." * level + (module or ""), package)
                _follow_import(name, [alias.name for alias in aliases], path, seen)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                pass
            case _ if not is_main_guard(statement) and any(map(_acts, ast.walk(statement))):
                raise _UsersCodeComesNext


def _acts(node: ast.AST) -> bool:
    is_assigned = isinstance(node, ast.Attribute | ast.Subscript) and type(node.ctx) is not ast.Load
    return is_assigned or isinstance(node, ast.Call)


def _folders_of(spec: object) -> list[str]:
    return list(getattr(spec, "submodule_search_locations", None) or ())
