"""Put a candidate into a command's words, as the script takes them. No shell sees them.

How a Python script takes its options is read from its source, without running it.
"""

import ast
import json
import re
import shlex
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

_MOST_FILES = 200
_READING_PYTHON = {"fire", "sacred"}
"""These libraries read every value as a Python literal."""
_SWITCHES = ("store_true", "BooleanOptionalAction")

_NAME = r"[^\W\d][\w./-]*"
# `${name}` is the script's own, as in Hydra. Other braces, as in JSON, are no placeholder either.
_PLACEHOLDER = re.compile(
    rf"\{{(?P<literal>\{{{_NAME}\}})\}}"
    rf"|(?<!\$)\{{(?P<mark>[*!]?)(?P<name>{_NAME})"
    r"(?:\?(?P<if_true>[^{}]+)|:(?P<form>json|python|,)|\|(?P<if_none>[^{}]*))?\}"
)
_FLAG = re.compile(r"--?[^\W\d][\w.-]*")
_ASSIGNED = re.compile(r"[^\s=]+=")
_IN_YAML_OR_JSON = re.compile(r"(?:(?:^|[\s'\"])[+~]*(?![A-Z\d_]+=)\w[\w./@-]*=|[:\[,] ?)$")


@dataclass(frozen=True)
class Option:
    """This describes an option of argparse or click. Any other option has the defaults."""

    lists: Literal["spread", "repeated"] | None = None
    switch: tuple[str, str | None] | None = None
    """An option that takes no value has a flag for true, and perhaps one for false."""
    reads: Literal["python", "truth"] | None = None
    """The value may go through `eval`, or through `bool`, to which "false" is true."""
    defaults_to_none: bool = False


@dataclass(frozen=True)
class Options:
    by_flag: Mapping[str, Option] = field(default_factory=dict)
    otherwise: Option = Option()

    def of(self, flag: str | None) -> Option:
        return self.by_flag.get(flag or "", self.otherwise)


def declared_options(command: Sequence[str], folder: Path) -> Options:
    """Read the options of the Python files that a command names, and of their local imports."""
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
    """Return a constant's value, or the last part of a dotted name."""
    if isinstance(node, ast.Constant):
        return str(node.value)
    return node.attr if isinstance(node, ast.Attribute) else ast.unparse(node)


@dataclass(frozen=True)
class Use:
    """This is one placeholder in a command."""

    match: re.Match[str]
    flag: str | None
    """The placeholder is the whole value of this flag, as in `--lr {lr}` and `--lr={lr}`."""
    option: Option

    @property
    def name(self) -> str:
        return self.match["name"]

    @property
    def is_a_condition(self) -> bool:
        return bool(self.match["if_true"])

    @property
    def is_bare(self) -> bool:
        return self.match[0] == f"{{{self.name}}}"

    @property
    def is_the_word(self) -> bool:
        return self.match[0] == self.match.string

    @property
    def leaves_none_in_doubt(self) -> bool:
        """Whether nothing says if the script wants no argument for None, or some text."""
        is_known = self.option.defaults_to_none or self.option.reads == "python"
        before = self.match.string[: self.match.start()]
        return self.is_bare and not is_known and not _IN_YAML_OR_JSON.search(before)

    def is_left_out(self, values: Mapping[str, Any]) -> bool:
        if self.name not in values:
            return True
        if values[self.name] is not None or self.is_a_condition:
            return False
        before, after = self.match.string.split(self.match[0], 1)
        stands_alone = not after and bool(not before or _ASSIGNED.fullmatch(before))
        is_asked = self.match["if_none"] == "" or self.match["mark"] or self.match["form"] == ","
        return stands_alone and bool(is_asked or (self.is_bare and self.option.defaults_to_none))

    def text_of(self, value: Any) -> str:
        match, reads = self.match, self.option.reads
        if self.is_a_condition:
            return match["if_true"]
        if value is None and match["if_none"] is not None:
            return match["if_none"]
        if match["mark"] or match["form"] == ",":
            items = value if isinstance(value, list) else [value] * (value is not None)
            return (match["form"] or " ").join(map(_spelt, items))
        if match["form"] == "json":
            return _json(value)
        is_plain = isinstance(value, str | float)
        if match["form"] == "python" or (reads == "python" and not is_plain):
            return repr(value)
        return "" if reads == "truth" and value is False else _spelt(value)


def uses_in(words: Sequence[str], known: Container[str], options: Options) -> list[list[Use]]:
    """Find each word's placeholders. Braces like `{n:,}` are none unless the name is known."""

    def uses(before: str, word: str) -> Iterator[Use]:
        for match in _PLACEHOLDER.finditer(word):
            is_marked = match["mark"] or match["form"] or match["if_none"] is not None
            if match["name"] and (match["name"] in known or not is_marked):
                flag = before if match[0] == word else word.removesuffix(f"={match[0]}")
                owner = flag if _FLAG.fullmatch(flag) else None
                yield Use(match, owner, options.of(owner))

    return [list(uses(before, word)) for before, word in zip(["", *words], words, strict=False)]


def filled(words: Sequence[str], uses: Sequence[list[Use]], values: Mapping[str, Any]) -> list[str]:
    """Fill in the placeholders. A word that names an inactive gene is dropped, with its flag."""
    result: list[str] = []
    for before, word, own in zip(["", *words], words, uses, strict=False):
        conditions = (use for use in own if use.is_a_condition)
        if any(_fails(use, values) for use in conditions):
            continue
        is_its_value = bool(own and word.startswith("{") and _FLAG.fullmatch(before))
        if any(use.is_left_out(values) for use in own):
            if is_its_value:
                result.pop()
        elif (several := _as_words(own[0], values[own[0].name]) if own else None) is not None:
            if is_its_value:
                result.pop()
            result += several
        else:
            result.append(_replaced(word, own, values))
    return result


def _fails(condition: Use, values: Mapping[str, Any]) -> bool:
    is_negated = condition.match["mark"] == "!"
    return condition.name not in values or bool(values[condition.name]) == is_negated


def _as_words(use: Use, value: Any) -> list[str] | None:
    """Spell a list's items or a switch, with their flag. Return None for a value of one word."""
    option, flag = use.option, [use.flag] if use.flag else []
    if use.is_bare and option.switch and isinstance(value, bool):
        return list(filter(None, [option.switch[not value]]))
    is_spread = use.match["mark"] == "*" and (use.is_the_word or use.flag)
    if not isinstance(value, list) or not (is_spread or (option.lists and not use.match["form"])):
        return None
    if option.lists == "repeated":
        return [word for item in value for word in (*flag, _spelt(item))]
    return [*flag, *map(_spelt, value)]


def _replaced(word: str, uses: list[Use], values: Mapping[str, Any]) -> str:
    texts = {use.match.start(): use.text_of(values[use.name]) for use in uses}
    return _PLACEHOLDER.sub(lambda m: m["literal"] or texts.get(m.start(), m[0]), word)


def _spelt(value: Any) -> str:
    if isinstance(value, float):
        # With an exponent, YAML would read 1e-05 as text, and argparse -1e-05 as a flag.
        return format(Decimal(repr(value)), "f")
    return value if isinstance(value, str) else _json(value)


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
