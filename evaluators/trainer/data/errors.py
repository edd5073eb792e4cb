"""Errors about data, and the words that their messages share.

A message names a setting as a config's key, and `with_flags` turns that into a flag of `fit`.
"""

import json
import re
import shlex
from collections.abc import Sequence

from evaluators.errors import InputError
from evaluators.trainer.data.settings import DataCheck, DataSettings

NAMED_AT_MOST = 5
_SETTING = re.compile(
    rf"`({'|'.join(DataSettings.model_fields)})(?: = ([^`]+))?`(?: under \[evaluator\])?"
)


def skipped_note(problems: Sequence[str], noun: str) -> str:
    return f"Left out {counted(len(problems), f'unreadable {noun}')}: {some_of(problems)}."


def some_of(names: Sequence[object], most: int = NAMED_AT_MOST) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def setting(key: str, value: object) -> str:
    """Write a key with its value, in the form that `with_flags` knows."""
    written = json.dumps(value, ensure_ascii=False).replace("`", r"\u0060")
    return f"`{key} = {written}` under [evaluator]"


def accepting(settings: DataSettings, check: DataCheck) -> str:
    """Write the setting that accepts what this check refuses, and all that is accepted already."""
    return setting("accept", [*settings.accept, check])


def with_flags(message: str) -> str:
    """Turn each data setting in a message into its flag, for a command that has no config."""

    def flag(match: re.Match[str]) -> str:
        name = match[1].replace("_", "-")
        if name == "data":
            return "DATA"
        try:
            value = json.loads(match[2] or "true")
        except ValueError:  # it is no setting, but perhaps part of a file's name
            return match[0]
        if isinstance(value, bool):
            return f"--{name}" if value else f"--no-{name}"
        values = map(str, value if isinstance(value, list) else [value])
        return " ".join(f"--{name}{'=' if v[:1] == '-' else ' '}{shlex.quote(v)}" for v in values)

    return _SETTING.sub(flag, message)


class TooFewSamples(InputError):
    """The data is too small to hold out a part of it."""


class OtherKind(InputError):
    """Other settings would read this data. A program that makes up the config may try them."""

    def __init__(self, problem: str, if_so: str = "", **settings: str) -> None:
        keys = " and ".join(setting(key, value) for key, value in settings.items())
        super().__init__(f"{problem}. {if_so}, set {keys}." if keys else problem)
        self.settings = settings
