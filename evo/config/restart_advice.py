"""What to tell a user whose changed search cannot resume: how to start it warm from the old."""

import itertools
import os
import shlex
from contextlib import suppress
from pathlib import Path

from evaluators.errors import InputError
from evo.config.config import SearchConfig
from evo.config.files import DEFAULT_SEARCH, read_config
from evo.store.directory import RunDirectory
from evo.strategies import TAKING_NO_ADVICE

_FLAGS = ("strategy", "seed", "budget", "time", "workers", "devices")


def restart_advice(config: SearchConfig, old: RunDirectory, is_asked: bool) -> str:
    names = (Path(f"{old.path}-{number}") for number in itertools.count(2))
    new = next(name for name in names if not os.path.lexists(name))
    lead = "To start a new search that is warm from this one"
    if config.search.strategy in TAKING_NO_ADVICE:
        config = config.with_search(strategy="ladder")
        lead = 'To start a new search, with strategy="ladder", that is warm from this one'
    if config.file is None or is_asked:
        return f'{lead}, give it dir="{new}" and warm_start=["{old.path}"].'
    file = [] if config.file == DEFAULT_SEARCH else [config.file]
    words = ["evoladder", "run", *file, "--dir", new, "--warm-start", old.path]
    with suppress(InputError):  # the file has gone, or changed, since a resume's config was stored
        words += _flags(config, read_config(config.file))
    return f"{lead}:\n  {shlex.join(map(str, words))}"


def _flags(config: SearchConfig, as_written: SearchConfig) -> list[object]:
    """Those that make the file's search this one."""
    flags: list[object] = []
    for name in _FLAGS:
        value = getattr(config.search, name)
        if value is not None and value != getattr(as_written.search, name):
            if name == "strategy" and ".py:" in value:
                value = config.folder / value
            flags += [f"--{name}", ",".join(map(str, value)) if isinstance(value, list) else value]
    return flags
