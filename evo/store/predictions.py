"""The files in which jobs leave their validation predictions, among a candidate's attachments."""

from pathlib import Path

from evaluators.job import PREDICTIONS, predictions_name
from evo.core.candidate import Candidate
from evo.store.directory import RunDirectory


def files_of(directory: RunDirectory, candidate: Candidate, has_folds: bool) -> list[Path]:
    """Name the files that go with a candidate's result: one, or one a fold so far, or none."""
    if candidate.outcome is None:
        return []
    epoch, folder = candidate.outcome.epoch, directory.files_of(candidate.id, 0)
    files = [folder / predictions_name(n) for n in range(1 if has_folds else epoch, epoch + 1)]
    return files if all(file.is_file() for file in files) else []


def remove_superseded(directory: RunDirectory, candidate: int, counting: int, reached: int) -> None:
    """Delete the predictions of each epoch up to `reached`, but for the one that counts."""
    for file in directory.files_of(candidate, 0).glob(f"{PREDICTIONS}*.npy"):
        epoch = file.stem.removeprefix(PREDICTIONS)
        if epoch.isdecimal() and counting != int(epoch) <= reached:
            file.unlink(missing_ok=True)
