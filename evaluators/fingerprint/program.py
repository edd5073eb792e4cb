"""Take the fingerprint of a program that has no evaluator, but asks for jobs and tells results.

It is that of the loop that tells, with all that the loop uses. How long the loop runs has no part.
"""

import ast
import copy
import inspect
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType

from evaluators.fingerprint import code
from evaluators.fingerprint.objects import Walk
from evaluators.fingerprint.record import Fingerprint
from evaluators.fingerprint.source import Source, source_at
from evaluators.fingerprint.syntax import (
    DEFINITIONS,
    bound_by,
    called,
    starts_a_search,
    statements_in,
)

PROGRAM = "program"
_ONLY_SHOWING = {"print", "info", "debug", "format", "len", "round", "time"}
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


def calling_program(folder: Path) -> Callable[[], Fingerprint] | None:
    """Return a function that fingerprints the nearest caller that tells results, if any does."""
    frame = inspect.currentframe()
    while frame := frame.f_back if frame else None:
        filename = frame.f_code.co_filename
        source = None if code.is_library(filename) else source_at(filename)
        scope = list(statements_in(_scope_of(frame, source))) if source else []
        if source and (telling := list(_telling(scope))):
            return _Program(frame, source, scope, telling, folder).fingerprint
    return None


class _Program:
    def __init__(
        self,
        frame: FrameType,
        source: Source,
        scope: list[ast.stmt],
        telling: list[ast.stmt],
        folder: Path,
    ) -> None:
        # A counter's range says how long the loop runs.
        counting = [s for s in scope if isinstance(s, ast.For) and s.body[0] in telling]
        telling = [_WithoutPrints().visit(copy.deepcopy(statement)) for statement in telling]
        self._source, self._telling, self._folder = source, telling, folder
        self._function = frame.f_code.co_qualname.partition(".")[0]
        # What is set from here on has no value yet, or one that an earlier study has left.
        later = [s for s in scope if (s.end_lineno or 0) >= frame.f_lineno]
        scope = [s for s in scope if not s.lineno <= frame.f_lineno <= (s.end_lineno or 0)]
        scope = [s for s in scope if s not in counting]
        names, self._later = _names_in(telling), dict[str, list[ast.stmt]]()
        unset = {name for statement in later for name in bound_by(statement)}
        unset -= {name for statement in telling for name in bound_by(statement)}
        while wanted := (names & unset) - self._later.keys():
            for name in wanted:
                self._later[name] = [s for s in scope if name in bound_by(s)]
                names |= _names_in(self._later[name])
        unset |= {name for statement in telling for name in bound_by(statement)}
        known = frame.f_globals | dict(frame.f_locals)
        self._namespace = {name: value for name, value in known.items() if name not in unset}

    def fingerprint(self) -> Fingerprint:
        walk = Walk(self._folder, {}, self._function)
        walk.statements("the loop that tells", self._telling, self._namespace, self._source)
        for name, statements in self._later.items():
            if statements and not any(map(starts_a_search, statements)):
                walk.statements(name, statements, self._namespace, self._source)
        return walk.result(PROGRAM)


class _WithoutPrints(ast.NodeTransformer):
    """This drops lines that only show progress, as they may name how long the loop runs."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        calls = {called(part) for part in ast.walk(node) if isinstance(part, ast.Call)}
        return ast.Pass() if calls and calls <= _ONLY_SHOWING else node


def _scope_of(frame: FrameType, source: Source) -> list[ast.stmt]:
    if frame.f_code.co_name.startswith(("<module>", "<cell")):
        return source.tree.body
    return next(
        (
            node.body
            for node in ast.walk(source.tree)
            if isinstance(node, DEFINITIONS)
            and node.name == frame.f_code.co_name
            and node.lineno <= frame.f_lineno <= (node.end_lineno or 0)
        ),
        [],
    )


def _telling(scope: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements that tell, themselves or through a function of the same scope."""
    definitions = [s for s in scope if isinstance(s, DEFINITIONS) and not starts_a_search(s)]
    tellers = {definition.name: definition for definition in definitions if _tells(definition)}
    for statement in (s for s in scope if not isinstance(s, DEFINITIONS)):
        named = _names_in([statement]) & tellers.keys()
        if not (_tells(statement) or named & set(map(called, ast.walk(statement)))):
            yield from (tellers[name] for name in sorted(named))  # as threads are given them
        elif not isinstance(statement, _LOOPS):
            yield from [] if _is_typed_in(statement) else [statement]
        elif starts_a_search(statement):  # it goes over several studies
            yield from _telling([*tellers.values(), *statements_in(statement.body)])
        elif isinstance(statement, ast.While) or called(statement.iter) in ("range", "trange"):
            yield from statement.body
        else:
            yield statement


def _tells(statement: ast.stmt) -> bool:
    """Whether a statement calls a study's `tell`. A file's `tell` takes no argument."""
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return any(called(call) == "tell" and (call.args or call.keywords) for call in calls)


def _is_typed_in(statement: ast.stmt) -> bool:
    """Whether a statement tells one result that is given by hand, and so is no program's."""
    call = getattr(statement, "value", None)
    if not isinstance(call, ast.Call) or called(call) != "tell":
        return False
    results = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
    return bool(results) and not _names_in(call.args[:1]) & _names_in(results)


def _names_in(syntax: Iterable[ast.AST]) -> set[str]:
    return {node.id for part in syntax for node in ast.walk(part) if isinstance(node, ast.Name)}
