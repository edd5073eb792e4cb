"""Tell from a program's source which paths it reads, and which it writes."""

import ast
import enum
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from evaluators.fingerprint.syntax import assignments_in, called, dotted, last_name, option_name


class Use(enum.Flag):
    READ = enum.auto()
    WRITTEN = enum.auto()
    PASSED_ON = enum.auto()
    """To code that may do either."""
    GLANCED_AT = enum.auto()
    """It is printed, or its existence is checked."""


_READERS = re.compile(
    r"read_\w+|load(txt|mat|_svmlight_file|_npz|_file|_from_disk)?|genfromtxt|fromfile|imread"
    r"|ImageFolder|from_pretrained"
)
_WRITERS = re.compile(
    r"write\w*|save\w*|to_(csv|json|parquet|pickle|excel|feather|hdf)|dump\w*|tofile|imwrite|touch"
    r"|mkdir|makedirs|unlink|remove|rmtree|rename|basicConfig|\w*(Handler|Writer|Logger|Checkpoint)"
)
_GLANCES = ("print", "exists", "isfile", "isdir", "is_file", "is_dir", "info", "debug", "warning")
_CARRIERS = re.compile(r"Path|str|fspath|join(path)?|resolve|absolute|abspath|expanduser|format")


class Uses:
    """By each text, variable, attribute and key. Scopes are not told apart."""

    def __init__(self, code: Sequence[ast.AST]) -> None:
        self._uses: dict[str, Use] = defaultdict(lambda: Use(0))
        self._becomes: dict[str, set[str]] = defaultdict(set)
        nodes = [node for part in code for node in ast.walk(part)]
        functions = {n.name: n.args for n in nodes if isinstance(n, ast.FunctionDef)}
        for target, value in (pair for part in code for pair in assignments_in(part)):
            self._flow(value, last_name(dotted(target)))
        for node in nodes:
            if isinstance(node, ast.Call):
                self._call(node, functions.get(dotted(node.func)))
            elif isinstance(node, ast.Dict):
                for key, item in zip(node.keys, node.values, strict=True):
                    self._flow(item, str(getattr(key, "value", "")))
            elif isinstance(node, ast.For | ast.comprehension):
                self._flow(node.iter, dotted(node.target))
            elif isinstance(node, ast.arguments):
                for given, value in zip(reversed(node.args), reversed(node.defaults), strict=False):
                    self._flow(value, given.arg)
            elif isinstance(node, ast.Return) and node.value:
                self._note([node.value], Use.PASSED_ON)
        self.words = self._uses.keys() | self._becomes.keys()

    def of(self, word: str) -> Use:
        """By whatever name it goes on the way."""
        names, waiting, use = {word}, [word] if word else [], Use(0)
        while waiting:
            use |= self._uses.get(name := waiting.pop(), Use(0))
            waiting += (new := self._becomes.get(name, set()) - names)
            names |= new
        return use

    def _call(self, call: ast.Call, own: ast.arguments | None) -> None:
        name, receiver = called(call), getattr(call.func, "value", None)
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        if name == "add_argument":
            for keyword in (keyword for keyword in call.keywords if keyword.arg == "default"):
                self._flow(keyword.value, option_name(call))
        elif own and not (own.vararg or own.kwarg):
            for parameter, value in zip(own.args, call.args, strict=False):
                self._flow(value, parameter.arg)
            for keyword in call.keywords:
                self._flow(keyword.value, keyword.arg or "")
        elif name in ("open", "File"):
            modes = [*call.args, *(k.value for k in call.keywords if k.arg == "mode")]
            texts = [str(mode.value) for mode in modes if isinstance(mode, ast.Constant)]
            writes = any(re.fullmatch(r"[bt]?([wax]|rb?\+)[bt+]*", text) for text in texts)
            is_unclear = any(not isinstance(mode, ast.Constant) for mode in modes[1:])
            use = Use.WRITTEN if writes else Use.PASSED_ON if is_unclear else Use.READ
            self._note([receiver, *given[:1]], use)
        elif _READERS.fullmatch(name):
            self._note([receiver, *given[:1]], Use.READ)
        elif name in ("write", "writelines", "write_text", "write_bytes", "writerow"):
            self._note([receiver], Use.WRITTEN)
        elif _WRITERS.fullmatch(name):
            self._note([receiver, *given], Use.WRITTEN)
        elif name in _GLANCES:
            self._note([receiver, *given], Use.GLANCED_AT)
        elif not _CARRIERS.fullmatch(name):
            self._note([receiver, *given], Use.PASSED_ON)

    def _note(self, values: Iterable[ast.expr | None], use: Use) -> None:
        for word in (word for value in values for word in _words(value)):
            self._uses[word] |= use

    def _flow(self, value: ast.expr, name: str) -> None:
        for word in _words(value) if name else ():
            self._becomes[word].add(name)


def _words(node: ast.AST | None) -> list[str]:
    """The texts and names that a path is put together from."""
    parts: list[ast.expr | None] = []
    match node:
        case ast.Constant(str(text)):
            return [text]
        case ast.Name() | ast.Attribute() | ast.Subscript() if dotted(node):
            return [last_name(dotted(node))]
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            parts = [left, right]
        case ast.JoinedStr(items) | ast.List(items) | ast.Tuple(items) | ast.BoolOp(_, items):
            parts = [*items]
        case ast.FormattedValue(value) | ast.Subscript(value):
            parts = [value]
        case ast.Call(function, arguments) if _CARRIERS.fullmatch(called(node)):
            owner = getattr(function, "value", None)
            parts = [None if called(node) == "join" else owner, *arguments]
    return [word for part in parts for word in _words(part)]
