"""Gather the files that a program names: its scripts, which count as code, and its data.

The program's source says which of them it reads, and which it writes.
"""

import ast
import enum
import glob
import os
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePath

from evaluators.fingerprint import code, format3, source
from evaluators.fingerprint.code import digest
from evaluators.fingerprint.incidental import environment_variable, is_no_setting
from evaluators.fingerprint.record import Place
from evaluators.fingerprint.source import Source, syntax_digest
from evaluators.fingerprint.syntax import (
    assignments_in,
    called,
    dotted,
    last_name,
    option_name,
    statements_in,
)

_MOST_PATHS = 1000
_MOST_MATCHES = 100
_GLOB = re.compile(r"(glob\.)?i?glob")
_STARTERS = re.compile(r"subprocess|os\.(system|popen)|Popen|check_(call|output)|run_path|^run$")
_LONGEST_PATH = 1024
_NAMES_A_PATH = re.compile(r"(dir|directory|path|file|filename|folder|root|^out|^output)$", re.I)
_NAMES_AN_OUTPUT = re.compile(
    r"(^|[_/.-])(out|outputs?|logs?|save|ckpts?|checkpoints?|cache|tmp|temp|results?)"
    r"(dir|file|path)?($|[_/.-])",
    re.I,
)


class Access(enum.Flag):
    READ = enum.auto()
    WRITTEN = enum.auto()
    PASSED_ON = enum.auto()
    """The path is given to code that may read or write it."""
    CHECKED = enum.auto()
    """The path is printed, or its existence is checked."""


_READERS = re.compile(
    r"read_\w+|load(txt|mat|_svmlight_file|_npz|_file|_from_disk)?|genfromtxt|fromfile|imread"
    r"|ImageFolder|from_pretrained"
)
_WRITERS = re.compile(
    r"write\w*|save\w*|to_(csv|json|parquet|pickle|excel|feather|hdf)|dump\w*|tofile|imwrite|touch"
    r"|mkdir|makedirs|unlink|remove|rmtree|rename|basicConfig|\w*(Handler|Writer|Logger|Checkpoint)"
)
_CHECKS = ("print", "exists", "isfile", "isdir", "is_file", "is_dir", "info", "debug", "warning")
_PATH_BUILDERS = re.compile(
    r"Path|str|fspath|join(path)?|resolve|absolute|abspath|expanduser|format"
)


class NamedPaths:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.sources: dict[str, Source] = {}
        self.reached: list[ast.AST] = []
        """This is the code that counts. It says how each path is used."""
        self.scripts: dict[str, str] = {}
        self.format3: dict[str, str] = {}
        self.environment: set[str] = set()
        self._import_roots: list[Path] = []
        self._texts: dict[str, None] = {}
        self._held: dict[str, tuple[str, str, bool]] = {}

    def mention(self, text: str) -> None:
        """Note a text in the code, which may be a path."""
        if 0 < len(text) < _LONGEST_PATH:
            self._texts[text] = None

    def hold(self, name: str, label: str, text: str, is_momentary: bool = False) -> None:
        """Note a variable's value, which may be a path."""
        if len(self._held) < _MOST_PATHS and self._exists(text):
            self._held[name] = (label, text, is_momentary)

    def counts_by_content(self, label: str, value: str | PurePath) -> bool:
        """Whether a value only says where something lies, so that it may be spelt otherwise."""
        text, use = str(value), self._access(label)
        if isinstance(value, PurePath) or os.path.isabs(text):
            return True
        if use & Access.WRITTEN and not use & Access.PASSED_ON:
            return True
        if _NAMES_A_PATH.search(label):
            return self._exists(text) or self._is_output(label, text)
        return self._exists(text) and bool(use & Access.READ or re.search(r"[/.]", text))

    def data(self) -> dict[str, Place]:
        named = {text: ("", text, False) for text in self._texts if self._could_be_a_path(text)}
        named |= {path: (word, path, False) for word, path in self._matches_of_patterns()}
        for name, (label, text, is_momentary) in self._held.items():
            if inside := self._names_joined_to(name):  # the rest of the folder is never reached
                paths = {part: os.path.join(text, part) for part in inside}
                named |= {
                    os.path.join(name, part): (part, path, is_momentary)
                    for part, path in paths.items()
                    if self._exists(path)
                }
            else:
                named[name] = label, text, is_momentary
        read = [text for text in self._texts if self._access(text) == Access.READ]
        folders = [(name, text) for name, (_, text, _) in named.items()]
        for name, folder in [*folders, *(("", os.path.dirname(file)) for file in self.sources)]:
            for text in read if os.path.isdir(self._folder / folder) else ():
                inner = os.path.join(folder, text.lstrip("/"))
                if text not in named and self._exists(inner):
                    named[os.path.join(name, text.lstrip("/"))] = (text, inner, False)
        found, starts_programs = {}, self._starts_programs
        for name, (label, text, is_momentary) in named.items():
            is_only_read = self._access(label, text) & ~Access.CHECKED == Access.READ
            if is_only_read or not (is_momentary or self._is_output(label, text)):
                # Another program, or a library, may write the file that the code then reads.
                is_only_read &= not (starts_programs or self._is_output(label, text))
                found[self.relative(name) if name == text else name] = Place(
                    self.relative(text), is_only_read
                )
        return {n: place for n, place in found.items() if place.path not in self.scripts}

    def stamp(self) -> str:
        texts = filter(self._exists, self._accesses.words)
        read = [self._folder / text for text in sorted(texts) if self._access(text) & Access.READ]
        versions = [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, read)]
        sources = sorted(source.version for source in self.sources.values())
        return digest(sources, self.scripts, versions)

    def command(self, words: list[str], beside: Path = Path()) -> None:
        with suppress(ValueError):
            words = [*words, *shlex.split(" ".join(words[1:]))]  # as after `sh -c`
        for before, word in zip(["", *words], words, strict=False):
            flag, _, text = word.rpartition("=")
            flag = flag or (before if before.startswith(("-", ">")) else "")
            path = self._folder / (text if self._exists(text) else beside / text)
            if before == "-m":
                self.imported(word, Path())
                self.imported(f"{word}.__main__", Path())
            elif not self._exists(text and str(path)) or code.is_library(str(path)):
                continue
            elif path.is_file() and source.is_script(path):
                self._script(path, as_module=False)
            elif not (os.path.isabs(text) and path.is_file() and os.access(path, os.X_OK)):
                label = "out" if ">" in flag else flag.lstrip("-").replace("-", "_")
                self.hold(text, label, self.relative(str(path)))

    def imported(self, module: str, beside: Path) -> None:
        """A module that is imported only later, or by another process, is read as source."""
        folders = [beside, Path(), *self._import_roots, *map(Path, sys.path)]
        if level := len(module) - len(module.lstrip(".")):
            module, folders = module[level:], [beside.joinpath(*[".."] * (level - 1))]
        for folder in folders:
            home = self._folder / folder
            if module.partition(".")[0] in code.OUR_PACKAGES and all(
                os.path.isdir(home / name) for name in code.OUR_PACKAGES
            ):
                return None  # evoladder itself, in whichever checkout
            stem = Path(os.path.normpath(home.joinpath(*module.split("."))))
            for path in filter(os.path.isfile, (Path(f"{stem}.py"), stem / "__init__.py")):
                is_library = code.is_library(os.path.abspath(path))
                return None if is_library else self._script(path, as_module=True)
        return None

    def relative(self, text: str) -> str:
        """Spell a path relative to the project if it lies there, as the project may move."""
        path = Path(os.path.abspath(self._folder / text))
        return str(path.relative_to(self._folder) if path.is_relative_to(self._folder) else path)

    def _script(self, path: Path, as_module: bool) -> None:
        name = self.relative(str(path))
        if name in self.scripts:
            return
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            if python := source.python_script(path):
                body = python.body(as_module)
                self.scripts[name], self.sources[python.filename] = syntax_digest(body), python
                self._follow(body, path.parent)
            else:
                lines = source.script_lines(path)
                self.scripts[name] = digest(lines)
                beside = path.parent
                for words in (re.findall(r">+|[\w./=-]+", line) for line in lines):
                    if words[:1] == ["cd"] and words[1:] and self._exists(words[1]):
                        beside, words = self._folder / words[1], words[2:]
                    self.command(words, beside)
            self.format3[name] = format3.of_script(path, as_module)

    def _follow(self, body: Iterable[ast.stmt], beside: Path) -> None:
        self.reached += body
        nodes = [node for statement in body for node in ast.walk(statement)]
        for call in (node for node in nodes if isinstance(node, ast.Call) and node.args):
            constants = (n.value for n in ast.walk(call.args[-1]) if isinstance(n, ast.Constant))
            texts = [text for text in constants if isinstance(text, str)]
            if dotted(call.func) in ("sys.path.insert", "sys.path.append"):
                self._import_roots += [base.joinpath(*texts) for base in (beside, Path())]
            elif called(call) == "import_module" and texts:
                self._imported_by_name(texts[0], beside)
        for module in source.imported_by(body):
            self.imported(module, beside)
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self.mention(node.value)
            elif (variable := environment_variable(node)) and not is_no_setting(variable):
                self.environment.add(variable)

    def _imported_by_name(self, name: str, beside: Path) -> None:
        """A name such as "models." is completed at run time, so all its package's modules count."""
        self.imported(name.rstrip("."), beside)
        for base in (beside, Path()) if name.endswith(".") and name.strip(".") else ():
            for file in sorted(self._folder.joinpath(base, *name.split(".")).glob("*.py")):
                self._script(file, as_module=True)

    def run_scripts(self) -> None:
        """Count each script that the code names, if the code starts programs."""
        for text in list(self._texts) if self._starts_programs else ():
            for word in text.split():
                path = self._folder / word
                is_other = str(path) not in self.sources and not code.is_library(str(path))
                is_script = is_other and os.path.isfile(path) and source.is_script(path)
                if is_script and not PathAccesses(self.reached).of(text) & Access.WRITTEN:
                    self._script(path, as_module=False)

    @property
    def _starts_programs(self) -> bool:
        nodes = (node for part in self.reached for node in ast.walk(part))
        return any(isinstance(n, ast.Call) and _STARTERS.search(dotted(n.func)) for n in nodes)

    def _matches_of_patterns(self) -> Iterator[tuple[str, str]]:
        """Yield the paths that globs and f-strings may name, each after its text in the code."""
        for node in (node for part in self.reached for node in ast.walk(part)):
            word, pattern, is_glob = _pattern_in(node)
            if not pattern or not self._access(word) & (Access.READ | Access.PASSED_ON):
                continue
            folder = os.path.dirname(re.split(r"[*?\[]", pattern)[0])
            found = list(islice(glob.iglob(pattern, root_dir=self._folder), _MOST_MATCHES + 1))
            # A glob also takes in the files that are added to its folder.
            if self._exists(folder) and (is_glob or len(found) > _MOST_MATCHES):
                yield word, folder
            else:
                yield from ((word, path) for path in found if not path.endswith(".py"))

    def _names_joined_to(self, variable: str) -> list[str]:
        """Return the fixed names that follow a folder's variable, if it has no other use."""
        names, uses = [], 0
        for node in (node for part in self.reached for node in ast.walk(part)):
            match node:
                case ast.Name(name) if name == variable:
                    uses += 1
                case ast.BinOp(ast.Name(name), ast.Div(), ast.Constant(str(text))) | ast.Call(
                    ast.Attribute(attr="join"), [ast.Name(name), ast.Constant(str(text))]
                ) if name == variable:
                    names.append(text)
        return names if len(names) == uses else []

    def _could_be_a_path(self, text: str) -> bool:
        """A key or a message is none, though a folder has that name."""
        is_used = not self.reached or text in self._accesses.words
        return self._exists(text) and (is_used or "." in text or "/" in text)

    def _is_output(self, label: str, text: str) -> bool:
        use = self._access(label, text)
        is_named_so = any(map(_NAMES_AN_OUTPUT.search, (label, os.path.basename(text))))
        return bool(use & Access.WRITTEN) or use == Access.CHECKED or is_named_so

    def _access(self, label: str, text: str = "") -> Access:
        return self._accesses.of(label) | self._accesses.of(text if text in self._texts else "")

    @cached_property
    def _accesses(self) -> "PathAccesses":
        """Read this only once all the code is known. The rest of a script has no part in it."""
        settings = (
            statement
            for found in self.sources.values()
            for statement in statements_in(found.tree.body)
            if isinstance(statement, ast.Assign | ast.AnnAssign)
        )
        return PathAccesses([*self.reached, *settings])

    def _exists(self, text: str) -> bool:
        return 0 < len(text) < _LONGEST_PATH and os.path.exists(self._folder / text)


class PathAccesses:
    """This knows how each text, variable, attribute and key is used. Scopes are not told apart."""

    def __init__(self, code: Sequence[ast.AST]) -> None:
        self._accesses: dict[str, Access] = defaultdict(lambda: Access(0))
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
                self._note([node.value], Access.PASSED_ON)
        self.words = self._accesses.keys() | self._becomes.keys()

    def of(self, word: str) -> Access:
        """Return every use of a word, by whatever names it goes on the way."""
        names, waiting, use = {word}, [word] if word else [], Access(0)
        while waiting:
            use |= self._accesses.get(name := waiting.pop(), Access(0))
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
            use = Access.WRITTEN if writes else Access.PASSED_ON if is_unclear else Access.READ
            self._note([receiver, *given[:1]], use)
        elif _READERS.fullmatch(name):
            self._note([receiver, *given[:1]], Access.READ)
        elif name in ("write", "writelines", "write_text", "write_bytes", "writerow"):
            self._note([receiver], Access.WRITTEN)
        elif _WRITERS.fullmatch(name):
            self._note([receiver, *given], Access.WRITTEN)
        elif name in _CHECKS:
            self._note([receiver, *given], Access.CHECKED)
        elif not _PATH_BUILDERS.fullmatch(name):
            self._note([receiver, *given], Access.PASSED_ON)

    def _note(self, values: Iterable[ast.expr | None], use: Access) -> None:
        for word in (word for value in values for word in _words(value)):
            self._accesses[word] |= use

    def _flow(self, value: ast.expr, name: str) -> None:
        for word in _words(value) if name else ():
            self._becomes[word].add(name)


def _pattern_in(node: ast.AST) -> tuple[str, str, bool]:
    """Return a path's first text, the glob of all that it may be, and whether it is a glob."""
    match node:
        case ast.Call(call, [ast.Constant(str(text)), *_]) if _GLOB.fullmatch(dotted(call)):
            return text, text, True
        case ast.JoinedStr([ast.Constant(str(text)), *_] as parts):
            fixed = (part.value if isinstance(part, ast.Constant) else None for part in parts)
            pattern = "".join("*" if part is None else str(part) for part in fixed)
        case ast.BinOp(ast.Constant(str(text)), ast.Mod()) | ast.Attribute(
            ast.Constant(str(text)), "format"
        ):
            pattern = re.sub(r"%[\d.]*[dsf]|\{[^{}]*\}", "*", text)
        case _:
            return "", "", False
    is_path = re.fullmatch(r"[^*\s]\S*(/\S*|\.\w+)", pattern)
    return text, pattern if is_path else "", False


def _words(node: ast.AST | None) -> list[str]:
    """Return the texts and names that a path is put together from."""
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
        case ast.Call(function, arguments) if _PATH_BUILDERS.fullmatch(called(node)):
            owner = getattr(function, "value", None)
            parts = [None if called(node) == "join" else owner, *arguments]
    return [word for part in parts for word in _words(part)]
