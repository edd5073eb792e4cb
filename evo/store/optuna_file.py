"""Optuna's SQLite storage, read without Optuna. The schema has held since Optuna 2.4."""

import json
import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaluators.errors import InputError


@dataclass(frozen=True)
class OptunaStudy:
    """A result that is not finite reads as infinite."""

    db: sqlite3.Connection
    id: int
    name: str

    def objectives(self) -> dict[str, str]:
        """Each one's direction, by the name that it has in Optuna's CSV, less any prefix."""
        directions = self._column("SELECT direction FROM study_directions", "ORDER BY objective")
        named = self._column(
            "SELECT value_json FROM study_system_attributes", "AND key = 'study:metric_names'"
        )
        numbered = [f"values_{n}" for n in range(len(directions))] if directions[1:] else ["value"]
        names = json.loads(named[0]) if named else numbered
        return dict(zip(names, map(str.lower, directions), strict=False))

    def trials(self) -> list[int]:
        return self._column("SELECT trial_id FROM trials", "ORDER BY trial_id")

    def finals(self, objective: int) -> dict[int, float]:
        """Those of the complete trials."""
        return self._by_trial(
            """SELECT trial_id, value FROM trials JOIN trial_values USING (trial_id)
            WHERE study_id = ? AND state = 'COMPLETE' AND objective = ?""",
            objective,
        )

    def spans(self) -> list[tuple[int, int]]:
        """The first and the last step of each trial that reported any."""
        reports = (
            "FROM trial_intermediate_values AS reports WHERE reports.trial_id = trials.trial_id"
        )
        query = f"SELECT (SELECT min(step) {reports}), (SELECT max(step) {reports}) FROM trials"
        found = self.db.execute(f"{query} WHERE study_id = ?", (self.id,))
        return [span for span in found if span[0] is not None]

    def reports(self, step: int) -> dict[int, float]:
        """Each trial's first report from that step on, as trials may report at different steps."""
        return self._by_trial(
            """SELECT trials.trial_id, intermediate_value FROM trials JOIN trial_intermediate_values
            ON trial_intermediate_value_id = (
                SELECT trial_intermediate_value_id FROM trial_intermediate_values
                WHERE trial_id = trials.trial_id AND step >= ?2 ORDER BY step LIMIT 1
            ) WHERE study_id = ?1""",
            step,
        )

    def params(self, trial: int) -> dict[str, Any]:
        query = "SELECT param_name, param_value, distribution_json FROM trial_params"
        rows = self.db.execute(f"{query} WHERE trial_id = ?", (trial,))
        return {name: _param(value, json.loads(spread)) for name, value, spread in rows}

    def _column(self, select: str, rest: str) -> list[Any]:
        return [
            cell for (cell,) in self.db.execute(f"{select} WHERE study_id = ? {rest}", (self.id,))
        ]

    def _by_trial(self, query: str, parameter: int) -> dict[int, float]:
        rows = self.db.execute(query, (self.id, parameter))
        return {trial: math.inf if value is None else value for trial, value in rows}


@contextmanager
def optuna_studies(path: Path) -> Iterator[list[OptunaStudy]]:
    """In one snapshot, so Optuna may be running. The file is left as it is."""
    address = f"{path.absolute().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(address, uri=True, timeout=60)) as db:
            db.execute("BEGIN")
            named = db.execute("SELECT study_id, study_name FROM studies ORDER BY study_id")
            yield [OptunaStudy(db, *row) for row in named.fetchall()]
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"it cannot be read as Optuna's storage ({error}). Is it cut short, or another "
            "program's? One from before Optuna 2.4 needs `optuna storage upgrade`."
        ) from None


def _param(stored: float, distribution: dict[str, Any]) -> Any:
    if distribution["name"] == "CategoricalDistribution":
        return distribution["attributes"]["choices"][int(stored)]
    return int(stored) if distribution["name"].startswith("Int") else stored
