"""Tell which values differ from one start of an unchanged program to the next.

The source says it best: a variable that is made from a clock, a process, a machine or an unseeded
draw. Where it cannot say, the value itself may show it.
"""

import ast
import datetime
import os
import re
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache

import psutil

from evaluators.fingerprint.syntax import (
    DEFINITIONS,
    assignments_in,
    called,
    dotted,
    option_name,
    starts_a_search,
    statements_in,
)

SECRET = re.compile(
    r"(^|_)(api_?key|(access|secret|private)_key|token|secret|passw(or)?d|credentials?)$|^key$",
    re.I,
)
_OF_THE_MACHINE = re.compile(
    r"^(CUDA|NVIDIA|NCCL|SLURM|SBATCH|PBS|LSB|SGE|RAY|PYTHON|OMPI|PMI|SSH|XDG|KUBERNETES)"
    r"|(^|_)(THREADS|HOST|HOSTNAME|PORT|TMP|TMPDIR|SCRATCH|(JOB|RUN)_?ID|KEY|ACCESS_KEY_ID)$"
    r"|^((LOCAL_|NODE_|GLOBAL_)?RANK|WORLD_SIZE|(POD|NODE)_NAME|MASTER_ADDR|TEMP|PWD|PATH|HOME|USER)$"
)
_CLOCKS_AND_MACHINES = re.compile(
    r"(time|monotonic|perf_counter|process_time)(_ns)?|default_timer|(utc)?now|today|[ac]s?c?time"
    r"|(local|gm)time|getp?pid|uuid[14]|token_(hex|urlsafe|bytes)|urandom|mk[ds]?temp|gettempdir"
    r"|(Named)?Temporary(File|Directory)|gethostname|getfqdn|node|uname|getuser|getlogin|hash|id"
    r"|cpu_count|sched_getaffinity|virtual_memory|is_available|device_count|get_device_name"
    r"|python_version|getsockname"
)
_DRAWS = re.compile(r"((np|numpy)\.)?random\.[a-z_]+|torch\.rand\w*|(\w+\.)*random_split")
_SEEDABLE = re.compile(
    r"train_test_split|sample|shuffle"
    r"|make_(classification|regression|blobs|moons|circles|friedman\d)"
)
_SEED_ARGUMENTS = {"random_state", "generator", "seed"}
_RANDOM_ID = re.compile(r"[\da-f]{8}-?[\da-f]{4}-?4[\da-f]{3}-?[89ab][\da-f]{3}-?[\da-f]{12}")
_GENERATORS = ("default_rng", "RandomState", "Random")
_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
_START_SLACK_SECONDS = 2
"""The system gives a process's start by a boot time in whole seconds."""

_Flow = tuple[str, str, ast.expr]
"""A flow is a scope, a chain, and the value that the scope gives that chain."""


class Incidental:
    """This finds the chains of a file, such as "began" or "args.out", whose values come by chance.

    A function's own variable is led by the function's name, as in "main:began". Any object's
    attribute is led by a dot, and an argument that a partial binds by "=".
    """

    def __init__(self, tree: ast.Module) -> None:
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
        self._is_seeded = any("seed" in called(call).lower() for call in calls)
        flows = list(_flows(tree))
        self._sets = {chain.rpartition(":")[2] for _, chain, value in flows if _is_set(value)}
        self.origins: dict[str, list[tuple[str, ast.expr]]] = {}
        """Each chain maps to the values that it is given, each with the scope that gives it."""
        for scope, chain, value in flows:
            self.origins.setdefault(chain, []).append((scope, value))
        self.momentary = _spread(flows, _is_momentary)
        """These come from a clock, a process, a machine or a secret. Data made with one counts."""
        self.drawn = _spread(flows, self._is_drawn)
        """These come from an unseeded draw, or from the order of a set."""
        self.limits = set(_limits_in(tree))
        """These are given to a search as its budget, time or workers, which may grow."""
        self.located = _spread(flows, _is_located)
        """These come from where the program lies."""

    def _is_drawn(self, node: ast.AST) -> bool:
        if isinstance(node, ast.comprehension):
            return self._is_unordered(node.iter)
        if not isinstance(node, ast.Call):
            return False
        if called(node) in ("list", "tuple", "enumerate", "join"):
            return any(map(self._is_unordered, node.args))
        if called(node) in _GENERATORS:
            return not (node.args or node.keywords)
        if self._is_seeded or _SEED_ARGUMENTS & {k.arg for k in node.keywords}:
            return False
        return bool(_DRAWS.fullmatch(dotted(node.func)) or _SEEDABLE.fullmatch(called(node)))

    def _is_unordered(self, node: ast.AST) -> bool:
        return _is_set(node) or dotted(node) in self._sets


def _limits_in(tree: ast.Module) -> Iterator[str]:
    for statement in statements_in(tree.body):
        nodes = list(ast.walk(statement))
        own = {node.arg for node in nodes if isinstance(node, ast.arg)}
        own |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        calls = (n for n in nodes if isinstance(n, ast.Call) and starts_a_search(n, within=False))
        for keyword in (keyword for call in calls for keyword in call.keywords):
            if keyword.arg in ("budget", "time", "workers") and (chain := dotted(keyword.value)):
                is_own = isinstance(statement, DEFINITIONS) and re.split(r"[.\[]", chain)[0] in own
                yield f"{getattr(statement, 'name', '')}:{chain}" if is_own else chain


def _is_set(node: ast.AST) -> bool:
    return isinstance(node, ast.Set | ast.SetComp) or called(node) == "set"


def _is_momentary(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and called(node) == "strftime":
        return dotted(node.func) in ("strftime", "time.strftime")
    variable = environment_variable(node)
    return bool(
        _CLOCKS_AND_MACHINES.fullmatch(called(node)) or (variable and is_no_setting(variable))
    )


def _is_located(node: ast.AST) -> bool:
    is_folder = called(node) in ("cwd", "getcwd", "home", "expanduser", "abspath", "resolve")
    return is_folder or dotted(node) == "__file__"


def environment_variable(node: ast.AST) -> str:
    """Return the environment variable that this expression reads, or ""."""
    match node:
        case ast.Subscript(owner, ast.Constant(str(name)), ast.Load()) | ast.Call(
            owner, [ast.Constant(str(name)), *_]
        ) if re.search(r"(environ(\.get)?|getenv)$", dotted(owner)):
            return name
    return ""


def is_no_setting(variable: str) -> bool:
    """Whether this environment variable describes the place or the moment, or is secret."""
    return bool(_OF_THE_MACHINE.search(variable) or SECRET.search(variable))


def _spread(flows: list[_Flow], is_origin: Callable[[ast.AST], bool]) -> set[str]:
    """Return the chains that are made from an origin, directly or through one another."""
    found: set[str] = set()
    links = [
        (name, any(map(is_origin, nodes)), {lead + dotted(n) for n in nodes for lead in leads})
        for scope, name, value in flows
        for nodes, leads in [(list(_deciding_parts(value)), ("", scope))]
    ]
    while new := {n for n, origin, reads in links if origin or reads & found} - found:
        found |= new
    return found


def _deciding_parts(node: ast.AST) -> Iterator[ast.AST]:
    """Yield all parts of an expression, but for an iteration whose order is thrown away."""
    if called(node) == "sorted" and isinstance(node, ast.Call):
        parts = [part for argument in node.args for part in ast.iter_child_nodes(argument)]
        parts = [part for part in parts if not isinstance(part, ast.comprehension)]
    else:
        yield node
        parts = list(ast.iter_child_nodes(node))
    for part in parts:
        yield from _deciding_parts(part)


def _flows(tree: ast.Module) -> Iterator[_Flow]:
    """Yield each chain that is given a value, with the scope that gives it."""
    own = {node.name: node for node in tree.body if isinstance(node, DEFINITIONS)}
    for statement in statements_in(tree.body):
        name = statement.name if isinstance(statement, DEFINITIONS) else ""
        scope, nodes = f"{name}:" if name else "", list(ast.walk(statement))
        shared = {n for node in nodes if isinstance(node, ast.Global) for n in node.names}
        for target, value in assignments_in(statement):
            if chain := dotted(target):
                lead = "" if chain in shared else scope
                yield from ((scope, lead + chain + end, v) for end, v in _parts(value))
        for node in nodes:
            if isinstance(node, ast.Call):
                yield from ((scope, *passed) for passed in _passed_by(node, own))
            if isinstance(node, ast.Return) and node.value and name:
                yield scope, name, node.value
            elif isinstance(node, ast.arguments):
                defaults = zip(reversed(node.args), reversed(node.defaults), strict=False)
                yield from ((scope, scope + given.arg, value) for given, value in defaults)
            elif isinstance(node, ast.Call) and called(node) == "partial":
                yield from ((scope, f"={k.arg}", k.value) for k in node.keywords)
            elif isinstance(node, ast.Call) and called(node) == "add_argument":
                given = (k.value for k in node.keywords if k.arg == "default")
                yield from ((scope, f".{option_name(node)}", value) for value in given)


def _passed_by(call: ast.Call, own: Mapping[str, ast.stmt]) -> Iterator[tuple[str, ast.expr]]:
    """Yield the parameters, or a dataclass's fields, that a call to the file's own code fills."""
    function, *given = (
        call.args if called(call) == "partial" and call.args else [call.func, *call.args]
    )
    name = dotted(function)
    lead, definition = f"{name}:", own.get(name)
    if isinstance(definition, ast.ClassDef):
        fields = [dotted(s.target) for s in definition.body if isinstance(s, ast.AnnAssign)]
        made = (
            s for s in definition.body if isinstance(s, ast.FunctionDef) and s.name == "__init__"
        )
        constructor = next(made, None)
        names = [arg.arg for arg in constructor.args.args[1:]] if constructor else fields
        lead += "" if constructor else "self."
    elif isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        names = [arg.arg for arg in definition.args.args]
    else:
        return
    passed = [*zip(names, given, strict=False), *((k.arg, k.value) for k in call.keywords)]
    yield from ((f"{lead}{parameter}", value) for parameter, value in passed)


def _parts(value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    """A table of settings is followed key by key, as one clock in it must not hide the rest."""
    yield "", value
    if isinstance(value, ast.Dict):
        for key, item in zip(value.keys, value.values, strict=True):
            if isinstance(key, ast.Constant):
                yield from ((f"[{key.value!r}]{end}", part) for end, part in _parts(item))
    elif isinstance(value, ast.Call):
        for keyword in value.keywords:
            end = f"[{keyword.arg!r}]" if called(value) == "dict" else f".{keyword.arg}"
            yield end, keyword.value


@cache
def process_start() -> float:
    """Return when this process began, by the present clock, and rather too early than too late."""
    return psutil.Process().create_time() - _START_SLACK_SECONDS


def is_of_this_process(value: object, name: str = "") -> bool:
    """Whether a value is a clock's reading since this process began, its id or its job's."""
    if isinstance(value, datetime.datetime):
        value = value.timestamp() if value.year > 1970 else 0
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    now = time.time()
    if any(process_start() <= value / unit <= now + 1 for unit in (1, 1e3, 1e9)):
        return True
    if isinstance(value, int):
        return (value == os.getpid() and "pid" in name.lower()) or str(
            value
        ) in _host_and_job_names()
    # A counter's readings are as small as settings are, but have more digits than one types.
    is_recent = 0 <= time.perf_counter() - value <= now - process_start()
    return is_recent and value > 1 and value != round(value, 4)


def without_machine_or_time(text: str) -> str:
    """Take random ids, the host's name, the batch job's number and today's times out of text."""
    text = _RANDOM_ID.sub("*", text)
    if re.search(r"\d\d[-_T :]?\d\d", text):
        for moment in (process_start(), time.time()):
            day = time.strftime("%Y[-_]?%m[-_]?%d", time.localtime(moment))
            text = re.sub(rf"{day}[-_T ]?\d\d[-_:.\d]+", "*", text)
    for name in _host_and_job_names():
        if name in text:
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "*", text)
    return text


def _host_and_job_names() -> list[str]:
    names = [socket.gethostname(), *(os.environ.get(name, "") for name in _JOB_VARIABLES)]
    return [name for name in names if len(name) >= 4]
