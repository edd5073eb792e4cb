"""`evoladder predict`."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from evaluators.errors import InputError
from evaluators.trainer.data.listing import ARRAYS, PICTURES, list_folder
from evaluators.trainer.export.files import PROGRAM
from evo.cli.spreadsheet import row_printer
from evo.reports.wording import counted, printable


def run(args: argparse.Namespace) -> int:
    folder: Path = args.model.expanduser()
    if folder.is_file() and folder.suffix == ".pt2":
        if folder.name != PROGRAM:
            raise InputError(f"only a folder's {PROGRAM} can be run: rename {folder} to that")
        folder = folder.parent
    _check_folder(folder)
    given = [path.expanduser() for path in args.files]
    for path in given:
        if not path.exists():
            raise InputError(f"there is no file or folder {path}")

    # torch takes seconds to load, so the refusals above come first.
    from evaluators.trainer.export.prediction import Predictor

    predictor = Predictor(folder)
    if args.probabilities and predictor.preparation.task == "regression":
        raise InputError("a regression has no probabilities: leave out --probabilities")
    files = _files(given, takes_pictures=predictor.preparation.inputs == "images")
    print_row, failures = row_printer(), 0
    print_row(["file", *predictor.columns(args.probabilities)])
    for name, outputs in predictor.outputs(files):
        if isinstance(outputs, str):
            failures += 1
            print(printable(f"evoladder: {name}: {outputs}"), file=sys.stderr)
        else:
            print_row([name, *predictor.cells(outputs, args.probabilities)])
    if failures:
        raise InputError(f"{counted(failures, 'file')} could not be predicted, and got no row")
    return 0


def _check_folder(folder: Path) -> None:
    if (folder / PROGRAM).is_file():
        return
    if (folder / "search.db").is_file():
        raise InputError(
            f"{folder} holds a search. Export its model first, with "
            f"`evoladder model {shlex.quote(str(folder))} --out model`."
        )
    raise InputError(f"{folder} has no {PROGRAM}: name the folder of an exported model first")


def _files(given: Sequence[Path], takes_pictures: bool) -> list[Path]:
    """A folder stands for the inputs in it, at any depth."""
    files = []
    for path in given:
        if not path.is_dir():
            files.append(path)
            continue
        listings = (list_folder(path, [], kind) for kind in [PICTURES] * takes_pictures + [ARRAYS])
        if not (found := next(filter(None, (tree.all_images() for tree in listings)), None)):
            raise InputError(
                f"{path} has no {'pictures' if takes_pictures else '.npy or .wav files'}"
            )
        files += found
    return files
