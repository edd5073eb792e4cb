"""`evoladder predict` prints an exported model's answers for files, as CSV."""

import argparse
import shlex
import sys
from pathlib import Path

from evaluators.csv_format import row_printer
from evaluators.errors import InputError
from evaluators.trainer.export import PROGRAM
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
    task, names = predictor.task, predictor.names
    columns = task.columns(names, args.probabilities)
    files = [file for path in given for file in predictor.files_in(path)]
    print_row, failures = row_printer(), 0
    print_row(["file", *columns])
    for name, outputs in predictor.outputs(files):
        if isinstance(outputs, str):
            failures += 1
            print(printable(f"evoladder: {name}: {outputs}"), file=sys.stderr)
        else:
            print_row([name, *task.cells(names, outputs, args.probabilities)])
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
