"""`evoladder model`."""

import argparse
import shlex
from collections.abc import Iterable
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import track

from evaluators.errors import InputError
from evaluators.training.settings import TrainerSettings
from evo.config.sections import MOST_EPOCHS
from evo.config.stored import stored_config
from evo.engine.attempts import job_seed
from evo.reports.summary import printable
from evo.store.directory import RunDirectory
from evo.store.reading import Best, read_status

if TYPE_CHECKING:
    from evaluators.export.card import Card


def run(args: argparse.Namespace) -> int:
    out = args.out.expanduser().absolute()
    card = export_best(RunDirectory.at(args.dir), out, args.epochs, args.onnx)
    for line in card.headlines():
        print(line)
    print(f"Wrote the model to {printable(str(out))}. Its card there says how to use it.")
    return 0


def export_best(
    directory: RunDirectory, out: Path, epochs: int | None = None, onnx: bool = False
) -> "Card":
    if epochs is not None and not 1 <= epochs <= MOST_EPOCHS:
        raise InputError(f"--epochs must be from 1 to {MOST_EPOCHS:,}")
    config = stored_config(directory)
    if not isinstance(config.evaluator, TrainerSettings):
        raise InputError(
            "only the built-in trainer's networks can be exported, and this search has no `data` "
            "under [evaluator]. `evoladder status` names the best candidate and its checkpoint."
        )
    best = _best(directory)
    if epochs is None and best.checkpoint is None:
        raise InputError("the best candidate's checkpoint is lost: give --epochs to train it anew")

    # torch takes seconds to load, so the refusals above come first.
    from evaluators.export.bundle import Winner, check_target, export
    from evaluators.training.evaluator import open_setup

    check_target(out, onnx)
    winner = Winner(
        best.config,
        job_seed(config.search.seed, best.key, replicate=0),
        epochs or config.context.epochs,
        checkpoint=None if epochs else best.checkpoint,
    )
    resumed = config.resumed_data if winner.checkpoint else ""
    with chdir(config.folder):
        setup = open_setup(config.evaluator, config.space.name, resumed=resumed)
        if winner.checkpoint and setup.fingerprint() != resumed:
            raise InputError(
                "the data has changed since the search, so the weights no longer go with it. "
                "Put it back, or give --epochs to train on it as it is now."
            )
        return export(setup, winner, out, onnx, _with_progress)


def _best(directory: RunDirectory) -> Best:
    best = read_status(directory).best
    if best is None:
        raise InputError(
            "no feasible candidate is fully trained yet: "
            f"carry on with `evoladder resume {shlex.quote(str(directory.path))}`"
        )
    return best


def _with_progress(epochs: range) -> Iterable[int]:
    return track(epochs, "Retraining", console=Console(stderr=True))
