"""Read how a Python script takes its options, from its source and without running it."""

import ast
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

_MOST_FILES = 200
_READING_PYTHON = {"fire", "sacred"}
"""Libraries that read every value as a Python literal."""
_SWITCHES = ("store_true", "BooleanOptionalAction")


@dataclass(frozen=True)
class Option:
    """One option of argparse or click. The default is all that is known of any other."""

    lists: Literal["spread", "repeated"] | None = None
    switch: tuple[str, str | None] | None = None
    """For an option that takes no value: its flag for true, and any for false."""
    reads: Literal["python", "truth"] | None = None
    """Whether its value goes through `eval`, or through `bool`, to which "false" is true."""
    defaults_to_none: bool = False


@dataclass(frozen=True)
class Options:
    by_flag: Mapping[str, Option] = field(default_factory=dict)
    otherwise: Option = Option()

    def of(self, flag: str | None) -> Option:
        return self.by_flag.get(flag or "", self.otherwise)


def declared_options(command: Sequence[str], folder: Path) -> Options:
    """Of the Python files that a command names, and of the files beside them that they import."""
    found: dict[str, set[Option]] = {}
    otherwise, files = Option(), list(_named_files(command, folder))
    named = len(files)
    for number, file in enumerate(files):
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            for node in ast.walk(ast.parse(file.read_bytes())):
                for flag, option in _declared_by(node):
                    found.setdefault(flag, set()).add(option)
                for module in _imported_by(node):
                    if module in _READING_PYTHON and number < named:
                        otherwise = Option(reads="python")
                    beside = _files_of(module, [file.parent, files[0].parent, folder])
                    files += [f for f in beside if f not in files and len(files) < _MOST_FILES]
    return Options({flag: one.pop() for flag, one in found.items() if len(one) == 1}, otherwise)


def _named_files(command: Sequence[str], folder: Path) -> Iterator[Path]:
    words = list(command)
    with suppress(ValueError):
        words += shlex.split(" ".join(word for word in command if " " in word))  # after `sh -c`
    for before, word in zip(["", *words], words, strict=False):
        if before == "-m":
            yield from (*_files_of(word, [folder]), *_files_of(f"{word}.__main__", [folder]))
        elif word.endswith(".py"):
            yield folder / word


def _files_of(module: str, folders: Sequence[Path]) -> set[Path]:
    path = module.replace(".", "/")
    files = (folder / f"{path}{end}" for folder in folders for end in (".py", "/__init__.py"))
    return set(filter(Path.is_file, files))


def _imported_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        within = [".".join(filter(None, (node.module, alias.name))) for alias in node.names]
        return [node.module, *within] if node.module else within
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _declared_by(node: ast.AST) -> Iterator[tuple[str, Option]]:
    if not isinstance(node, ast.Call) or _text(node.func) not in ("add_argument", "option"):
        return
    given = {keyword.arg: _text(keyword.value) for keyword in node.keywords}
    if None in given:  # `**settings` may say anything
        return
    is_argparse, action = _text(node.func) == "add_argument", given.get("action")
    lists: Literal["spread", "repeated"] | None = None
    if given.get("nargs", "?") not in ("?", "None"):
        lists = "spread"
    elif action == "append" or given.get("multiple") == "True":
        lists = "repeated"
    reads: Literal["python", "truth"] | None = None
    if given.get("type") in ("eval", "literal_eval"):
        reads = "python"
    elif given.get("type") == "bool" and is_argparse:
        reads = "truth"
    is_optional = given.get("default", "None") == "None" and given.get("required") != "True"
    for text in map(_text, node.args):
        flag, _, opposite = text.partition("/")
        if action == "BooleanOptionalAction":
            opposite = f"--no-{flag.lstrip('-')}"
        is_switch = opposite or action in _SWITCHES or given.get("is_flag") == "True"
        switch = (flag, opposite or None) if is_switch else None
        if flag.startswith("-"):
            yield flag, Option(lists, switch, reads, is_optional and action != "store_true")


def _text(node: ast.expr) -> str:
    """A constant's value, or the last part of a dotted name."""
    if isinstance(node, ast.Constant):
        return str(node.value)
    return node.attr if isinstance(node, ast.Attribute) else ast.unparse(node)
