"""The one way in for a source on disk."""

from dataclasses import replace
from pathlib import Path

from evaluators.errors import InputError
from evo.config.sections import MOST_SOURCES, SourceSettings
from evo.core.earlier_search import EarlierSearch
from evo.core.objectives import Objectives
from evo.store.directory import RunDirectory
from evo.warm_start.from_optuna import read_studies
from evo.warm_start.from_run import read_run
from evo.warm_start.from_table import read_table_source

FEWEST_TRIALS = 2

_SQLITE = b"SQLite format 3"
_OPTUNA_JOURNAL = b'{"op_code"'
_PICKLE = b"\x80"
_PICKLE_SUFFIXES = {".pkl", ".pickle", ".joblib", ".dill", ".z"}
_TO_SQLITE = (
    'optuna.copy_study(from_study_name=..., from_storage=..., to_storage="sqlite:///old.db")'
)


def read_sources(given: SourceSettings, folder: Path, ours: Objectives) -> list[EarlierSearch]:
    """Its kind is told by its content. Optuna's file may hold several."""
    try:
        found = [s for s in _read(given, folder, ours) if s.trials >= FEWEST_TRIALS]
        if not found:
            raise InputError(f"it has fewer than {FEWEST_TRIALS} results, so it ranks nothing.")
    except InputError as error:
        raise InputError(f"search.warm_start, {given.path}: {error}") from None
    # One file may be given once for each of its metrics.
    return [replace(s, name=f"{s.name}: {given.metric}") if given.metric else s for s in found]


def _read(given: SourceSettings, folder: Path, ours: Objectives) -> list[EarlierSearch]:
    path = given.location(folder)
    if "://" in given.path.removeprefix("sqlite:///"):
        raise InputError(f"only files are read. Copy a study into one with {_TO_SQLITE}.")
    try:
        start = b"" if path.is_dir() else _start_of(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    run = RunDirectory.at(path if path.is_dir() else path.parent)
    is_run = path.is_dir() or (run.database == path.resolve() and run.checkpoints.is_dir())
    if start.startswith(_SQLITE) and not is_run:
        return read_studies(path, given, ours, MOST_SOURCES)
    if given.study is not None:
        raise InputError("it is not Optuna's SQLite file, so it has no study to choose.")
    if is_run:
        return [read_run(run, given, ours)]
    if start.startswith(_OPTUNA_JOURNAL):
        raise InputError(f"it is Optuna's journal. Copy a study out of it with {_TO_SQLITE}.")
    if start.startswith(_PICKLE) or _PICKLE_SUFFIXES.intersection(path.suffixes):
        raise InputError(
            "it is a pickle, which is never opened here, as that could run code. If it holds an "
            'Optuna study, load it yourself, call study.trials_dataframe().to_csv("trials.csv"), '
            "and give that file with the study's direction."
        )
    return [read_table_source(path, given, ours)]


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(_SQLITE))
