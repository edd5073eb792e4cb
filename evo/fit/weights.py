"""Find the weights of a search's result, for `fit` and `model`. It does not import torch."""

from pathlib import Path

from evaluators.errors import InputError
from evo.store import queries
from evo.store.checkpoints import CheckpointFolders
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.reading import Best


def checked_weights(directory: RunDirectory, best: Best, remedy: str) -> tuple[Path, float | None]:
    """The intact checkpoint of the result's own epoch, and the validation loss that it had."""
    with snapshot(directory) as db:
        if best.checkpoint is None:
            every = (queries.checkpoint_named(db, name) for name in queries.checkpoint_names(db))
            epoch = max((one.epoch for one, of in every if of == best.candidate), default=0)
            left = f"only the checkpoint of epoch {epoch}" if epoch else "no checkpoint"
            raise InputError(f"the result is of epoch {best.epoch}, but {left} is left: {remedy}")
        checkpoint, candidate = queries.checkpoint_named(db, best.checkpoint.name)
        losses = queries.curve_of(db, candidate, "val_loss")
    if not CheckpointFolders(directory.checkpoints).is_intact(checkpoint):
        raise InputError(
            f"{best.checkpoint} is damaged or missing: it is not what the search saved. "
            f"Put it back, or {remedy}."
        )
    return best.checkpoint, losses.get(best.epoch)
