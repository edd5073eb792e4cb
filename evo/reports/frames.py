"""A search as pandas frames. The candidate's `key` joins them."""

import json
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

import pandas as pd

from evo.core.candidate import Candidate
from evo.core.rows import OrderRow
from evo.reports.record import read_record
from evo.store import queries
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.orders import recorded_orders
from evo.store.reading import TRAINING_FIELDS, read_trainings

CANDIDATE_FIELDS = ("candidate", "key", "state", "epoch", "value", "cost", "parents")
CURVE_FIELDS = ("key", "replicate", "epoch")


def candidates_frame(directory: RunDirectory) -> pd.DataFrame:
    record = read_record(directory)
    candidates, costs = record.history.candidates, defaultdict[int | None, float](float)
    for attempt in record.attempts:  # with its repeats
        costs[attempt.job.candidate] += attempt.row.cost
    frame = pd.DataFrame(
        [_fields(candidate, candidates, costs[candidate.id]) for candidate in candidates],
        columns=CANDIDATE_FIELDS,
    )
    frame = frame.astype({"value": float})
    objectives = record.history.objectives
    if objectives.score == "best":
        frame["best_epoch"] = pd.array([c.outcome and c.outcome.epoch for c in candidates], "Int64")
    if objectives.are_several:
        frame["front"] = frame["candidate"].isin([member.id for member in record.history.front])
    frame = _beside(frame, "gene", pd.DataFrame([candidate.config for candidate in candidates]))
    frame = _beside(
        frame, "attribute", pd.DataFrame([candidate.attributes for candidate in candidates])
    )
    if objectives.are_several:
        known = {name for candidate in candidates for name in candidate.attributes}
        values = pd.DataFrame(map(objectives.values_of, candidates), columns=objectives.names)
        frame = _beside(frame, "metric", values.drop(columns=[*known & {*objectives.names}]))
    proxies = pd.DataFrame([candidate.proxies or {} for candidate in candidates])
    return _beside(frame, "proxy", proxies.add_prefix("proxy:"))


def jobs_frame(directory: RunDirectory) -> pd.DataFrame:
    records = list(read_trainings(directory))
    frame = pd.DataFrame(records, columns=None if records else TRAINING_FIELDS)
    return frame.astype({"value": float, "finished_s": float})


def curves_frame(directory: RunDirectory) -> pd.DataFrame:
    with snapshot(directory) as db:
        keys = dict(enumerate(queries.candidate_keys(db)))
        reports = queries.all_reports(db)
    place = list(CURVE_FIELDS)
    wide = (
        pd.DataFrame(reports, columns=[*place, "name", "value"])
        .drop_duplicates([*place, "name"], keep="last")  # an epoch may have been trained again
        .pivot(index=place, columns="name", values="value")
    )
    frame = wide.index.to_frame(index=False)
    frame["key"] = frame["key"].map(keys)
    return _beside(frame, "metric", wide.reset_index(drop=True))


def orders_frame(directory: RunDirectory) -> pd.DataFrame:
    with snapshot(directory) as db:
        rows = [row._replace(details=json.loads(row.details)) for row in recorded_orders(db)]
    frame = pd.DataFrame(rows, columns=OrderRow._fields, dtype=object).drop(columns="name")
    frame = frame.astype({"given_at": float, "clock_s": float})
    return frame.assign(given_at=pd.to_datetime(frame["given_at"], unit="s", utc=True))


def _fields(
    candidate: Candidate, candidates: Sequence[Candidate], cost: float
) -> tuple[object, ...]:
    parents = tuple(candidates[parent].key for parent in candidate.parents)
    return (
        candidate.id,
        candidate.key,
        candidate.state,
        candidate.epoch,
        candidate.value,
        cost,
        parents,
    )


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
