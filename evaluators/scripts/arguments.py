"""Put a candidate into a command's words. No shell sees them, and a value is never split."""

import json
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

# `${name}` is the script's own, as in Hydra. Other braces, as in JSON, are no placeholder either.
_PLACEHOLDER = re.compile(
    r"\{(?P<literal>\{[^\W\d][\w./-]*\})\}"
    r"|(?<!\$)\{(?P<name>[^\W\d][\w./-]*)(?:\?(?P<if_true>[^{}]+))?\}"
)
_FLAG = re.compile(r"--?[^\W\d][\w.-]*")


def names_in(words: Sequence[str]) -> list[str]:
    found = (match["name"] for word in words for match in _PLACEHOLDER.finditer(word))
    return list(dict.fromkeys(name for name in found if name))


def filled(words: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    """A word goes if it names an inactive gene, and so does the flag whose value it would be."""
    result: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        matches = [match for match in _PLACEHOLDER.finditer(word) if match["name"]]
        if any(match["if_true"] and not values.get(match["name"]) for match in matches):
            continue
        if all(match["name"] in values for match in matches):
            result.append(_PLACEHOLDER.sub(lambda match: _replacement(match, values), word))
        elif word.startswith("{") and _FLAG.fullmatch(before):
            result.pop()
    return result


def _replacement(match: re.Match[str], values: Mapping[str, Any]) -> str:
    return match["literal"] or match["if_true"] or _spelt(values[match["name"]])


def _spelt(value: Any) -> str:
    if isinstance(value, float):
        # With an exponent, YAML would read 1e-05 as text, and argparse -1e-05 as a flag.
        return format(Decimal(repr(value)), "f")
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
