"""`evoladder model`."""

import argparse
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import track

from evaluators.errors import InputError
from evaluators.trainer.training.settings import TrainerSettings
from evo.backends.devices import Devices, chosen_gpus, load_as_the_first_worker
from evo.config.config import SearchConfig
from evo.config.sections import MOST_EPOCHS
from evo.config.stored import stored_config
from evo.engine.attempts import job_seed
from evo.fit.weights import checked_weights
from evo.reports.choice import Condition, chosen, conditions_in
from evo.reports.wording import named_values, one_line, printable, with_short_floats
from evo.store.directory import RunDirectory

if TYPE_CHECKING:
    from evaluators.trainer.export.bundle import Winner
    from evaluators.trainer.export.card import Card
    from evaluators.trainer.training.setup import Setup

_LATENCY = "latency_ms"


def run(args: argparse.Namespace) -> int:
    out = args.out.expanduser().absolute()
    directory, where = RunDirectory.at(args.dir), conditions_in(args.where)
    card = export_best(directory, out, args.epochs, args.onnx, args.candidate, where)
    for line in card.headlines():
        print(printable(line))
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
    seed, remedy = (
        job_seed(config.search.seed, best.key, replicate=0),
        "give --epochs to train it anew",
    )
    weights = loss = None
    with suppress(*[InputError] if epochs else []):  # a new training can do without them
        weights, loss = checked_weights(directory, best, remedy)

    # torch takes seconds to load, so the refusals above come first.
    from evaluators.trainer.export.bundle import Checks, Winner, check_target, export
    from evaluators.trainer.training.evaluator import open_setup
    from evo.session.identity import refuse_changed_code

    check_target(out, onnx)
    with chdir(config.folder):
        resumed = "" if epochs else config.resumed_data
        load = partial(
            open_setup, config.evaluator, config.space.name, resumed=resumed, settled=config.settled
        )
        setup = load_as_the_first_worker(load, *_devices_here(config))
        is_same_data = setup.fingerprint() == config.resumed_data
        if epochs:
            winner = Winner(
                best.config, seed, epochs, None, searched=weights if is_same_data else None
            )
        elif is_same_data:
            refuse_changed_code(config, directory)
            winner = Winner(best.config, seed, best.epoch, weights, loss)
        else:
            raise InputError(
                "the data has changed since the search, so the weights no longer go with it. "
                "Put it back, or give --epochs to train on it as it is now."
            )
        is_timed = _LATENCY in (*config.search.goals.names, *config.bounds)
        of_scores = [condition for condition in where if condition.name.startswith("val_")]
        checks = Checks(
            partial(_time_afresh, setup, winner, where) if is_timed else None,
            partial(_check_retrained, of_scores) if of_scores else None,
        )
        return export(setup, winner, out, onnx, _with_progress, directory.retraining, checks)


def _devices_here(config: SearchConfig) -> tuple[Devices, int]:
    """The search's own, unless this is a machine that lacks them."""
    try:
        chosen_gpus(config.search.devices, config.search.gpus_per_job)
    except InputError:
        return None, 1
    return config.search.devices, config.search.gpus_per_job


def _time_afresh(
    setup: "Setup", winner: "Winner", where: Sequence[Condition], folder: Path
) -> None:
    import torch

    from evaluators.trainer.latency import BUILT_IN

    limits = [condition for condition in where if condition.name == _LATENCY]
    model = setup.build(winner.config, winner.seed)
    sample = torch.rand(1, *setup.task.train.shape, device=setup.device).to(model.input_dtype)
    try:
        if setup.settings.latency in BUILT_IN:
            found = setup.meter.exported_ms(folder, sample)
        else:  # the user's function gets what it got in the search: an ordinary module
            found = setup.meter.latency_ms(model, sample)
    except Exception as error:  # such as from a device that is not plugged in
        cause = one_line(f"{type(error).__name__}: {error}")
        if limits:
            raise InputError(
                f"the model could not be timed for --where, and is not written. {cause}\n"
                "Mend that, or export it with no limit by --candidate."
            ) from error
        print(f"evoladder: the model could not be timed. {cause}", file=sys.stderr)
        return
    print(f"Latency, timed afresh: {found:.3g} ms")
    _refuse_missed(
        limits,
        {_LATENCY: found},
        "Give a tighter limit, which chooses a faster one, or export this one by --candidate.",
    )


def _check_retrained(where: Sequence[Condition], scores: Mapping[str, float]) -> None:
    figures = {f"val_{name}": value for name, value in scores.items()}
    _refuse_missed(where, figures, "Give other --epochs, or none for the search's own weights.")


def _refuse_missed(where: Sequence[Condition], figures: Mapping[str, float], remedy: str) -> None:
    for condition in where:
        if not condition.holds(figures):
            raise InputError(
                f"the exported model has {condition.name} {figures[condition.name]:.4g}, which "
                f"misses {condition}, so it is not written. {remedy}"
            )


def _with_progress(epochs: range) -> Iterable[int]:
    if epochs.start > 1:
        print(f"Going on from epoch {epochs.start - 1}, which was saved.", file=sys.stderr)
    return track(epochs, "Retraining", console=Console(stderr=True))
