"""`evoladder init`: a config and an evaluator that run as they are."""

import argparse
import os
import shlex
from importlib.resources import files
from pathlib import Path

from evaluators.errors import InputError

_TEMPLATES = ("search.toml", "train.py")


def run(args: argparse.Namespace) -> int:
    folder: Path = args.folder
    if taken := [str(folder / name) for name in _TEMPLATES if os.path.lexists(folder / name)]:
        raise InputError(
            f"Nothing was written, as it would overwrite {' and '.join(taken)}. "
            "Name another folder: `evoladder init FOLDER`."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _TEMPLATES:
            with (folder / name).open("xb") as file:
                file.write((files("evo.cli") / "templates" / name).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    config = shlex.quote(str(folder / "search.toml"))
    print(f"Wrote {folder / 'search.toml'} and {folder / 'train.py'}. Next:")
    print(f"  evoladder run {config}    # search, as they are")
    print(f"  evoladder check {config}  # try your own training, once it is in train.py")
    return 0
