"""Put a candidate into a command's words, as the script takes them. No shell sees them."""

import json
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from evaluators.integrations.scripts.options import Option, Options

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
class Use:
    """One placeholder of a command."""

    match: re.Match[str]
    flag: str | None
    """The flag whose whole value it is, as in `--lr {lr}` and `--lr={lr}`."""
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
    """For each word. Braces such as `{n:,}` stay the script's own, unless the name is known."""

    def uses(before: str, word: str) -> Iterator[Use]:
        for match in _PLACEHOLDER.finditer(word):
            is_marked = match["mark"] or match["form"] or match["if_none"] is not None
            if match["name"] and (match["name"] in known or not is_marked):
                flag = before if match[0] == word else word.removesuffix(f"={match[0]}")
                owner = flag if _FLAG.fullmatch(flag) else None
                yield Use(match, owner, options.of(owner))

    return [list(uses(before, word)) for before, word in zip(["", *words], words, strict=False)]


def filled(words: Sequence[str], uses: Sequence[list[Use]], values: Mapping[str, Any]) -> list[str]:
    """A word goes if it names an inactive gene, and so does the flag whose value it would be."""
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
    """With their flag, where a value is not one word: a list's items, or a switch."""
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
