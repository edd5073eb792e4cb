"""`evoladder model`."""

import argparse
import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import track

from evaluators.errors import InputError
from evaluators.training.settings import TrainerSettings
from evo.backends.devices import load_as_the_first_worker
from evo.config.sections import MOST_EPOCHS
from evo.config.stored import stored_config
from evo.engine.attempts import job_seed
from evo.reports.choice import Condition, chosen, conditions_in
from evo.reports.wording import named_values, one_line, printable, with_short_floats
from evo.store import queries
from evo.store.checkpoints import CheckpointFolders
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.reading import Best

if TYPE_CHECKING:
    from evaluators.export.bundle import Winner
    from evaluators.export.card import Card
    from evaluators.training.setup import Setup


def run(args: argparse.Namespace) -> int:
    out = args.out.expanduser().absolute()
    directory, where = RunDirectory.at(args.dir), conditions_in(args.where)
    card = export_best(directory, out, args.epochs, args.onnx, args.candidate, where)
    for line in card.headlines():
        print(line)
    print(f"Wrote the model to {printable(str(out))}. Its card there says how to use it.")
    return 0


def export_best(
    directory: RunDirectory,
    out: Path,
    epochs: int | None = None,
    onnx: bool = False,
    candidate: str | None = None,
    where: Sequence[Condition] = (),
) -> "Card":
    if epochs is not None and not 1 <= epochs <= MOST_EPOCHS:
        raise InputError(f"--epochs must be from 1 to {MOST_EPOCHS:,}")
    config = stored_config(directory)
    if not isinstance(config.evaluator, TrainerSettings):
        raise InputError(
            "only the built-in trainer's networks can be exported, and this search has no `data` "
            "under [evaluator]. `evoladder status` names the best candidate and its checkpoint."
        )
    best = chosen(directory, candidate, where)
    if candidate or where or config.search.objectives:
        key = with_short_floats(best.key)
        print(one_line(f"Candidate #{best.candidate}, with {named_values(best.values)}: {key}"))
    onnx = onnx or config.evaluator.latency == "onnx"  # it is the form that was timed
    recorded_loss = None if epochs else _checked_loss(directory, best)

    # torch takes seconds to load, so the refusals above come first.
    from evaluators.export.bundle import Winner, check_target, export
    from evaluators.training.evaluator import open_setup

    check_target(out, onnx)
    winner = Winner(
        best.config,
        job_seed(config.search.seed, best.key, replicate=0),
        epochs or best.epoch,
        checkpoint=None if epochs else best.checkpoint,
    )
    resumed = config.resumed_data if winner.checkpoint else ""
    with chdir(config.folder):
        load = partial(open_setup, config.evaluator, config.space.name, resumed=resumed)
        setup = load_as_the_first_worker(load, config.search.devices, config.search.gpus_per_job)
        if winner.checkpoint and setup.fingerprint() != resumed:
            raise InputError(
                "the data has changed since the search, so the weights no longer go with it. "
                "Put it back, or give --epochs to train on it as it is now."
            )
        card = export(setup, winner, out, onnx, _with_progress, directory.retraining)
        if "latency_ms" in (*config.search.goals.names, *config.bounds):
            _time_afresh(setup, winner, out, where)
    if recorded_loss is not None:
        _warn_unless_same(card.scores["validation"]["loss"], recorded_loss)
    return card


def _checked_loss(directory: RunDirectory, best: Best) -> float | None:
    """The validation loss that goes with its checkpoint, which must be that of its result."""
    remedy = "give --epochs to train it anew"
    if best.checkpoint is None:
        raise InputError(f"the candidate's checkpoint is lost: {remedy}")
    with snapshot(directory) as db:
        checkpoint, candidate = queries.checkpoint_named(db, best.checkpoint.name)
        losses = queries.curve_of(db, candidate, "val_loss")
    if not CheckpointFolders(directory.checkpoints).is_intact(checkpoint):
        raise InputError(
            f"{best.checkpoint} is damaged or missing: it is not what the search saved. "
            f"Put it back, or {remedy}."
        )
    if checkpoint.epoch != best.epoch:
        raise InputError(
            f"the candidate's result is that of epoch {best.epoch}, but only the checkpoint "
            f"of epoch {checkpoint.epoch} is left: {remedy}"
        )
    return losses.get(best.epoch)


def _time_afresh(setup: "Setup", winner: "Winner", out: Path, where: Sequence[Condition]) -> None:
    import torch

    from evaluators.latency import BUILT_IN, exported_latency_ms, latency_ms

    sample, settings = torch.rand(1, *setup.task.train.shape, device=setup.device), setup.settings
    how, data_dir = settings.latency, settings.data_dir
    try:
        if how in BUILT_IN:
            found = exported_latency_ms(out, sample, str(how), data_dir)
        else:  # the user's function gets what it got in the search: an ordinary module
            found = latency_ms(setup.build(winner.config, winner.seed), sample, how, data_dir)
    except Exception as error:  # such as from a device that is not plugged in
        cause = one_line(f"{type(error).__name__}: {error}")
        print(f"evoladder: the model is written, but was not timed. {cause}", file=sys.stderr)
        return
    print(f"Latency, timed afresh: {found:.3g} ms")
    for condition in where:
        if condition.name == "latency_ms" and not condition.holds({"latency_ms": found}):
            print(
                f"evoladder: timed afresh, the model misses {condition}. Give a tighter limit, "
                "unless this is another machine than the search's.",
                file=sys.stderr,
            )


def _warn_unless_same(loss: float, recorded: float) -> None:
    """Another device may round otherwise, but no more."""
    if not math.isclose(loss, recorded, rel_tol=1e-2, abs_tol=1e-4):
        print(
            f"evoladder: the model's validation loss is {loss:.4g}, but the search recorded "
            f"{recorded:.4g}. Has its code changed, or is it random in evaluation mode? "
            "--epochs trains it as it is now.",
            file=sys.stderr,
        )


def _with_progress(epochs: range) -> Iterable[int]:
    if epochs.start > 1:
        print(f"Going on from epoch {epochs.start - 1}, which was saved.", file=sys.stderr)
    return track(epochs, "Retraining", console=Console(stderr=True))
