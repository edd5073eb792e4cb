"""`evoladder add`."""

import argparse
import json
import random
import re
from contextlib import suppress
from typing import Any

from evaluators.errors import InputError
from evaluators.settings import FROM_PYTHON
from evo.config.stored import stored_config
from evo.core.candidate import Candidate
from evo.reports.record import read_record
from evo.reports.wording import number
from evo.session.assembly import open_benchmark
from evo.spaces import Space, SpaceSettings, build_space
from evo.spaces.growing import SuggestedGenes
from evo.store.directory import CandidateQueue, RunDirectory
from evo.store.reading import read_status
from evo.store.settings import stored_settings
from evo.strategies.breeding import Proposal


def run(args: argparse.Namespace) -> int:
    directory, given = RunDirectory.at(args.dir), _candidate(args.config)
    space = _space_of(directory)
    config = space.complete(given, random.Random(0))
    is_whole = isinstance(given, str) or config.keys() <= given.keys()
    if is_whole and (twin := _fully_trained(directory, space, config)):
        print(f"It is fully trained already, as candidate {twin.id}, with {number(twin.value)}.")
        return 0
    CandidateQueue(directory.queue).put(given)
    status = read_status(directory)
    if status.state == "finished":
        print(f"Queued, but the search has finished. {status.message}")
        print("It is trained if you raise that limit and go on.")
    else:
        when = "next" if status.state in ("running", "waiting") else "when the search goes on"
        print(f"Queued. It is trained {when}, if the budget has room.")
    return 0


def _fully_trained(
    directory: RunDirectory, space: Space, config: dict[str, Any]
) -> Candidate | None:
    candidate = read_record(directory).history.by_key.get(Proposal.of(config, space).key)
    return candidate if candidate and candidate.full else None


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


def _candidate(words: list[str]) -> dict[str, Any] | str:
    """A JSON object, `gene=value` words, or else an architecture in its space's notation."""
    if all(re.match(r"[^\s{(=]+=", word) for word in words):
        return {name: _value(text) for name, _, text in (word.partition("=") for word in words)}
    text = " ".join(words).strip()
    if not text.startswith("{"):
        return text
    try:
        return dict(json.loads(text))
    except ValueError as error:
        raise InputError(f"{text!r:.80} is not JSON ({error}). Or write gene=value.") from None


def _value(text: str) -> Any:
    for read in (json.loads, float):
        with suppress(ValueError):
            return read(text)
    return text
