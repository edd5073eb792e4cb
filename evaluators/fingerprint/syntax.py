"""Answer the small questions about Python syntax that several readers of it ask."""

import ast
import re
from collections.abc import Iterable, Iterator

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
WORKERS = re.compile(
    r"(^|_)(workers|n_jobs|n?threads|cpus|pin_memory|prefetch_factor)(_per_(gpu|device))?$"
    r"|(^|_)(?<!per_)(devices?|gpus?)$",  # `batch_size_per_gpu` is a setting
    re.I,
)
"""Settings of these names say where and how fast something runs, and not what it gives."""
_BLOCKS = (ast.If, ast.Try, ast.TryStar, ast.ExceptHandler, ast.With, ast.AsyncWith)


def called(node: ast.AST) -> str:
    """Return the last name of what a call calls, and "" for anything else."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", None) or getattr(function, "id", "")


def dotted(node: ast.AST) -> str:
    """Spell a chain such as "args.out" or "config['out']". Return "" for anything else."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name) if dotted(owner):
            return f"{dotted(owner)}.{name}"
        case ast.Subscript(owner, ast.Constant(str(key))) if dotted(owner):
            return f"{dotted(owner)}[{key!r}]"
    return ""


def last_name(chain: str) -> str:
    return re.split(r"[.\[' ]+", chain.rstrip("']"))[-1]


def is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "'__main__'" in ast.unparse(node.test)


def starts_a_search(syntax: ast.AST, within: bool = True) -> bool:
    return any(
        isinstance(node, ast.Call)
        and (called(node) in ("Study", "search_async") or dotted(node.func) == "evo.search")
        for node in (ast.walk(syntax) if within else [syntax])
    )


def statements_in(body: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """Yield a scope's statements, with `if`, `try` and `with` opened up, and loops whole."""
    for node in body:
        if isinstance(node, ast.With | ast.AsyncWith):
            yield ast.copy_location(ast.With(node.items, [ast.Pass()]), node)
        if isinstance(node, _BLOCKS):
            yield from statements_in(ast.iter_child_nodes(node))
        elif isinstance(node, ast.stmt):
            yield node


def bound_by(statement: ast.stmt) -> set[str]:
    """Return the variables that a statement sets in its own scope."""
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    nodes = list(ast.walk(statement))
    own = {n for c in nodes if isinstance(c, ast.comprehension) for n in ast.walk(c.target)}
    names = (node for node in nodes if isinstance(node, ast.Name) and node not in own)
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def assignments_in(syntax: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yield each target with its value. Tuples on both sides are paired off."""
    for node in ast.walk(syntax):
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    yield from _paired(target, value)
            case ast.AnnAssign(target, _, value) | ast.AugAssign(target, _, value) if value:
                yield target, value
            case ast.NamedExpr(named, value):
                yield named, value
            case ast.withitem(value, bound) if bound:
                yield from _paired(bound, value)


def _paired(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    values = value.elts if isinstance(value, ast.Tuple) else []
    for at, part in enumerate(target.elts):
        yield from _paired(part, values[at] if len(values) == len(target.elts) else value)


def option_name(call: ast.Call) -> str:
    """Return the attribute that argparse makes of a call to `add_argument`."""
    given = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "dest")]
    names = [str(node.value) for node in given if isinstance(node, ast.Constant)]
    return names[-1].lstrip("-").replace("-", "_") if names else ""
