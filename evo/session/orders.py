"""Give an order to a search, from the page, the shell or Python. It may be running or stopped.

Each function raises InputError for what the search would refuse, and returns once the order is on
disk. `evo/session/obeying.py` carries it out.
"""

import json
import random
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from evaluators.errors import InputError
from evaluators.settings import FROM_PYTHON
from evo.config.config import checked_order
from evo.config.stored import refuse_while_running, stored_config
from evo.core.history_builder import FINAL_STATUSES
from evo.session.assembly import open_benchmark
from evo.spaces import Space, SpaceSettings, build_space
from evo.spaces.genes.kinds import plain
from evo.spaces.growing import SuggestedGenes
from evo.store import queries
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.orders import OrderQueue, settings_in
from evo.store.reading import read_status, read_trained
from evo.store.settings import read_stored, stored_settings

_LIMITS = ("budget", "time", "target", "patience")


class Receipt(NamedTuple):
    message: str
    """This tells the user what follows."""
    name: str | None = None
    """This names the order. It is None where none was needed."""


def typed(words: Sequence[str]) -> dict[str, Any] | str:
    """Read `name=value` words or a JSON object. Any other text, as an architecture, stays text."""
    if all(re.match(r"[^\s{(=]+=", word) for word in words):
        return {name: _value(text) for name, _, text in (word.partition("=") for word in words)}
    text = " ".join(words).strip()
    if not text.startswith("{"):
        return text
    try:
        return dict(json.loads(text))
    except ValueError as error:
        raise InputError(f"{text!r:.80} is not JSON ({error}). Or write gene=value.") from None


def typed_limits(words: Sequence[str]) -> dict[str, Any]:
    """Read words such as `budget=40 time=8h target=none`."""
    if isinstance(given := typed(words), str):
        raise InputError(f"{given!r:.60} sets nothing. Write it as in budget=40 time=8h.")
    return {key: None if str(value).lower() == "none" else value for key, value in given.items()}


def _value(text: str) -> Any:
    for read in (json.loads, float):
        with suppress(ValueError):
            return read(text)
    return text


def set_limits(directory: RunDirectory, given: Mapping[str, Any]) -> Receipt:
    """Change keys of [search]. None removes a limit."""
    changes, queue = checked_order(given), OrderQueue(directory)
    with snapshot(directory) as db:
        stored, waiting = read_stored(db), queue.waiting(db)
    before = stored.config.search | settings_in(waiting)
    limits = [[it.get(key) for key in _LIMITS] for it in (before, before | changes)]
    if limits[0] != limits[1] == [None] * len(_LIMITS):
        raise InputError(f"nothing would end the search: keep one of {', '.join(_LIMITS)}")
    if is_running := directory.is_in_use():
        refuse_while_running(stored.config, changes)
    when = "at once" if is_running else "when the search goes on"
    return Receipt(f"Ordered. It holds {when}.", queue.put("set", changes))


def stop(directory: RunDirectory, job: int | None = None) -> Receipt:
    """Stop the search as Ctrl-C does, or give up one job."""
    if job is not None:
        return _stop_job(directory, job)
    stored = stored_settings(directory)
    if directory.is_in_use() and not stored.waiting_since:
        return Receipt("The search is stopping.", OrderQueue(directory).put("stop", None))
    if stored.is_waiting:
        raise InputError("this search moves only when `evoladder ask` is called: stop asking")
    return Receipt("The search is not running.")


def _stop_job(directory: RunDirectory, job: int) -> Receipt:
    if type(job) is not int or not 0 < job < 2**63:
        raise InputError(f"a job is a number from 1, as `evoladder status` shows it, not {job!r}")
    with snapshot(directory) as db:
        if read_stored(db).is_table:
            raise InputError("a table's jobs take no time, so none can be stopped")
        status = queries.status_of_job(db, job)
    if status is None:
        raise InputError(f"there is no job {job}. `evoladder status` lists those that run.")
    if status in FINAL_STATUSES:
        raise InputError(f"job {job} has ended already: it is {status}")
    name = OrderQueue(directory).put("stop", job)
    return Receipt(f"Job {job} is given up. Its candidate is not trained further.", name)


def add(directory: RunDirectory, given: Mapping[str, Any] | str) -> Receipt:
    """Have a candidate trained fully. Genes that it leaves out are drawn."""
    given, space = plain(given), _space_of(directory)
    config = space.complete(given, random.Random(0))
    if isinstance(given, str) or config.keys() <= given.keys():
        with snapshot(directory) as db:
            twin = queries.candidate_id(db, space.key(config))
            if twin is not None and queries.is_fully_trained(db, twin, read_stored(db).identity):
                value = read_trained(db, [twin], directory)[0].value
                return Receipt(f"It is fully trained already, as candidate {twin}, with {value:g}.")
    name, status = OrderQueue(directory).put("add", given), read_status(directory)
    if status.state == "finished":
        why = f"Queued, but the search has finished. {status.message}"
        return Receipt(f"{why}\nIt is trained if you raise that limit and go on.", name)
    when = "next" if status.state in ("running", "waiting") else "when the search goes on"
    return Receipt(f"Queued. It is trained {when}, if the budget has room.", name)


def _space_of(directory: RunDirectory) -> Space:
    stored = stored_settings(directory)
    if stored.is_table:
        return open_benchmark(stored_config(directory), resumed_data=stored.identity.data).space
    if "optuna" in stored.config.evaluator:
        return SuggestedGenes().space()  # only its trial can tell what fits
    space = SpaceSettings(**stored.config.space)
    if space.valid is None or str(space.valid).startswith(FROM_PYTHON):
        return build_space(space.unfiltered())  # the search itself asks that function
    return build_space(space, stored_config(directory, is_asked=True).folder)
