"""Orders to a search. Each waits as a file until the search records it, as only that writes SQL."""

import json
import sqlite3
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

from evaluators.errors import InputError
from evaluators.files import whole_file
from evo.core.rows import OrderRow
from evo.store.directory import RunDirectory

Kind = Literal["add", "set", "stop"]

SETTABLE = ("budget", "time", "workers", "target", "patience")
"""An order may change these keys of [search]."""


class Order(NamedTuple):
    name: str
    kind: Kind
    details: Any
    """This is the candidate to add, the settings, or the job to stop. None stops the search."""
    given_at: float

    def row(self, clock: float, refusal: str | None = None) -> OrderRow:
        return OrderRow(
            self.name, self.kind, json.dumps(self.details), self.given_at, clock, refusal
        )

    def __str__(self) -> str:
        if self.kind == "stop":
            return "stop the search" if self.details is None else f"stop job {self.details}"
        if not isinstance(self.details, dict):
            return f"{self.kind} {self.details}"
        words = (f"{name}={_as_typed(value)}" for name, value in self.details.items())
        return " ".join([self.kind, *words])


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")


@dataclass(frozen=True)
class OrderQueue:
    """A file's name ends in its kind, but for a candidate's, which earlier releases queued too."""

    directory: RunDirectory

    def put(self, kind: Kind, details: Any) -> str:
        """Have an order on disk, and return its name."""
        name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}" + ("" if kind == "add" else f".{kind}")
        folder = self.directory.queue
        try:
            folder.mkdir(exist_ok=True)
            with whole_file(folder / f"{name}.json") as draft:
                draft.write_text(json.dumps(details))
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from None
        return name

    def names(self) -> list[str]:
        """List the orders that wait, oldest first."""
        return sorted(path.stem for path in self.directory.queue.glob("*.json"))

    def read(self, name: str) -> Order:
        """Read one order, or raise OSError or ValueError."""
        file, suffix = self.directory.queue / f"{name}.json", name.rpartition(".")[2]
        kind = cast(Kind, suffix if suffix in ("set", "stop") else "add")
        details = json.loads(file.read_bytes())
        if kind == "set" and not (isinstance(details, dict) and details.keys() <= set(SETTABLE)):
            raise ValueError(f"it may set only {', '.join(SETTABLE)}")
        if kind == "stop" and not isinstance(details, int | None):
            raise ValueError("it names no job")
        return Order(name, kind, details, file.stat().st_mtime)

    def remove(self, name: str) -> None:
        (self.directory.queue / f"{name}.json").unlink(missing_ok=True)

    def waiting(self, db: sqlite3.Connection) -> list[Order]:
        """Read the orders that are not recorded. A kill may leave the file of one that is."""
        orders = []
        for name in self.names():
            with suppress(OSError, ValueError):  # the search has just taken it, or will refuse it
                if not db.execute("SELECT * FROM orders WHERE name = ?", (name,)).fetchone():
                    orders.append(self.read(name))
        return orders


def recorded_orders(db: sqlite3.Connection) -> list[OrderRow]:
    return list(map(OrderRow._make, db.execute("SELECT * FROM orders ORDER BY rowid")))


def order_in(row: OrderRow) -> Order:
    return Order(row.name, cast(Kind, row.kind), json.loads(row.details), row.given_at)


def settings_in(orders: Iterable[Order]) -> dict[str, Any]:
    """Merge what these orders set. A later value replaces an earlier one."""
    return {k: v for order in orders if order.kind == "set" for k, v in order.details.items()}
