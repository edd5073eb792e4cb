"""A search as pandas frames. The candidate's `key` joins them."""

from collections.abc import Container, Iterable

import pandas as pd

from evo.reports.record import Entry, read_record
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.reading import TRAINING_FIELDS, read_trainings

CANDIDATE_FIELDS = ("candidate", "key", "state", "epoch", "value", "cost", "parents")
CURVE_FIELDS = ("key", "replicate", "epoch")


def candidates_frame(directory: RunDirectory) -> pd.DataFrame:
    entries = read_record(directory).entries
    frame = pd.DataFrame([_fields(entry, entries) for entry in entries], columns=CANDIDATE_FIELDS)
    frame = frame.astype({"value": float})
    frame = _beside(frame, "gene", pd.DataFrame([entry.config for entry in entries]))
    frame = _beside(frame, "attribute", pd.DataFrame([entry.attributes for entry in entries]))
    proxies = pd.DataFrame([entry.proxies for entry in entries])
    return _beside(frame, "proxy", proxies.add_prefix("proxy:"))


def jobs_frame(directory: RunDirectory) -> pd.DataFrame:
    records = list(read_trainings(directory))
    frame = pd.DataFrame(records, columns=None if records else TRAINING_FIELDS)
    return frame.astype({"value": float, "finished_s": float})


def curves_frame(directory: RunDirectory) -> pd.DataFrame:
    with snapshot(directory) as db:
        keys = dict(db.execute("SELECT id, key FROM candidates"))
        reports = db.execute(
            """SELECT candidate, replicate, epoch, name, value FROM metrics JOIN jobs ON id = job
            ORDER BY job, attempt"""
        ).fetchall()
    place = list(CURVE_FIELDS)
    wide = (
        pd.DataFrame(reports, columns=[*place, "name", "value"])
        .drop_duplicates([*place, "name"], keep="last")  # an epoch may have been trained again
        .pivot(index=place, columns="name", values="value")
    )
    frame = wide.index.to_frame(index=False)
    frame["key"] = frame["key"].map(keys)
    return _beside(frame, "metric", wide.reset_index(drop=True))


def _fields(entry: Entry, entries: list[Entry]) -> tuple[object, ...]:
    parents = tuple(entries[parent].key for parent in entry.parents)
    return entry.id, entry.key, entry.state, entry.epoch, entry.value, entry.cost, parents


def _beside(frame: pd.DataFrame, kind: str, more: pd.DataFrame) -> pd.DataFrame:
    names = _free_names(more.columns, kind, set(frame.columns))
    return pd.concat([frame, more.set_axis(names, axis="columns")], axis="columns")


def _free_names(names: Iterable[str], kind: str, taken: Container[str]) -> list[str]:
    """A name that is taken, such as a gene called `cost`, becomes `gene:cost`."""
    free = list(names)
    for index, name in enumerate(free):
        if name in taken:
            while name in taken or name in free:
                name = f"{kind}:{name}"
            free[index] = name
    return free
