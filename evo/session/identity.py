"""Whose results a run directory holds: the program, its settings and its data.

Every way in checks that here, before anything is written or spent.
"""

import itertools
import json
import os
import shlex
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from evaluators.errors import InputError
from evaluators.fingerprint import Fingerprint, fingerprint
from evaluators.fingerprint.code import digest
from evaluators.fingerprint.objects import SEARCH_KEYS, number_digest
from evaluators.fingerprint.program import PROGRAM
from evaluators.fingerprint.record import Part, differing, listed
from evaluators.fingerprint.syntax import last_name
from evaluators.redaction import secrets_in
from evaluators.settings import ASKED, EvaluatorSettings, resolve
from evo.config.config import SearchConfig
from evo.config.files import DEFAULT_SEARCH, read_config
from evo.config.stored import evaluator_changes, masked_settings, search_changes
from evo.core.messages import Ready
from evo.core.rows import Setting
from evo.session.inputs import Inputs
from evo.store import queries, writer
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.migrations import in_current_format
from evo.store.settings import Identity, StoredProgram, StoredSettings, read_stored, stored_settings
from evo.strategies import TAKING_NO_ADVICE

_BESIDE_TRAINING = ("proxies", "attributes")
_ELSEWHERE = (
    "choose another directory, or start anew with --fresh, which `evoladder run` takes "
    "(in Python, fresh=True).\n"
)


class Program:
    """The user's code with its variables and files, as it is now and as a run has it on record."""

    def __init__(
        self,
        config: SearchConfig,
        directory: RunDirectory,
        made_of: Fingerprint,
        facts: Mapping[str, str] = {},
        again: Callable[[], Fingerprint] | None = None,
        settled: Mapping[str, float] = {},
    ) -> None:
        """`again` takes the fingerprint anew, of whatever part of it runs in this process."""
        overruled = (config.overruled.get(key) for key in ("budget", "time"))
        self._limits = {config.search.budget, config.search.time, *overruled}
        self._made_of, self._facts, self._again = made_of, dict(facts), again
        self._settled = dict(settled)
        self.inputs = Inputs(made_of, config.folder, directory)
        self._record = StoredProgram()

    @classmethod
    def loaded(
        cls, config: SearchConfig, directory: RunDirectory, ready: Ready, is_here: bool
    ) -> Self:
        """Functions from Python count as this process has them, so that any backend agrees."""
        assert isinstance(config.evaluator, EvaluatorSettings)
        sources = {k: s for k, s in config.evaluator.sources().items() if k in ready.made_of.parts}
        given: dict[str, Any] = {key: source for key, source in sources.items() if callable(source)}
        if is_here:
            given |= {
                key: resolve(source) for key, source in sources.items() if isinstance(source, str)
            }
        again, made_of = partial(fingerprint, given, config.folder), ready.made_of
        if config.search.backend == "ray":
            made_of = _without_the_nodes_variables(made_of)
        if given and not is_here:
            made_of |= again()
            for key in given:
                here, there = made_of.parts[key], ready.made_of.parts[key]
                stale = here.compiled.keys() - here.code.keys()
                if (
                    names := stale
                    & there.code.keys()
                    & set(differing(here.compiled, there.compiled))
                ):
                    raise InputError(
                        f"the file of {min(names)} was edited after this program imported it, so "
                        "workers would run other code. Reload it, or start the program again."
                    )
        return cls(config, directory, made_of, ready.facts, again, ready.settled)

    def changes(self, stored: StoredSettings) -> list[str]:
        """Since the stored results came about. It reads the data."""
        self._record = record = stored.program or StoredProgram()
        self.inputs.take_up(record.outputs, record.edited)
        before = {key: Part(**part) for key, part in record.parts.items()}
        found = self._made_of.changes_since(before) + self._changes_of_trainer(before)
        if not found and self._made_of.parts.keys() <= before.keys():
            self.inputs.note_newcomers(known=record.contents)
        found += self.inputs.changes_since(record.contents)
        if not _trainers(before):
            self.inputs.outputs |= set(stored.evaluator_outputs)
            since_each = sorted(map(self._changes_since_format3, stored.earlier_programs), key=len)
            found += since_each[0] if since_each else []
        facts = record.facts
        return [f"{name} has changed" for name in dict.fromkeys(found)] + [
            f"{name} was {facts[name]}, and is now {self._facts[name]}"
            for name in differing(facts, self._facts)
        ]

    def row(self) -> Setting:
        """What this program lacks stays on record, as when `confirm` is given no proxies."""
        parts = {key: asdict(self._counted(key, part)) for key, part in self._made_of.parts.items()}
        before = self._record
        self._record = StoredProgram(
            parts=before.parts | parts,
            contents=before.contents | self.inputs.contents(),
            outputs=sorted(self.inputs.outputs),
            edited=self.inputs.edited,
            facts=before.facts | self._facts,
            settled=before.settled | self._settled,
            changing=before.changing,
        )
        return Setting("program", json.dumps(asdict(self._record)))

    def last_row(self) -> Setting:
        """Whatever changed while the search ran is the program's own state or output."""
        self.inputs.note_outputs()
        changing = self._record.changing
        for key, after in self._again().parts.items() if self._again else ():
            names = differing(self._made_of.parts[key].values, after.values)
            changing[key] = sorted({*changing.get(key, ()), *names})
        return self.row()

    def _counted(self, key: str, part: Part) -> Part:
        """A variable that holds the search's own budget or time may grow with it."""
        limits = {number_digest(limit) for limit in self._limits if limit}
        changing = self._record.changing.get(key, ())
        values = {
            name: found
            for name, found in part.values.items()
            if name not in changing
            and not (found in limits and SEARCH_KEYS.fullmatch(last_name(name.lstrip("$"))))
        }
        return replace(part, values=values)

    def _changes_of_trainer(self, before: Mapping[str, Part]) -> list[str]:
        """A search passes between a study and an evaluator if the study's loop calls that."""
        now, earlier = _trainers(self._made_of.parts), _trainers(before)
        if (
            not now
            or not earlier
            or (PROGRAM in now) == (PROGRAM in earlier)
            or now.keys() <= earlier.keys()
        ):
            return []
        loop = (earlier | now)[PROGRAM]
        evaluators = [part for key, part in (earlier | now).items() if key != PROGRAM]
        if not any(part.compiled.keys() & loop.compiled.keys() for part in evaluators):
            return ["the program that trains, between a Study's loop and an evaluator,"]
        return [change for part in evaluators for change in part.changes_since(loop)]

    def _changes_since_format3(self, version: Mapping[str, Any]) -> list[str]:
        now, found = self._made_of.format3, list[str]()
        if not _trainers(self._made_of.parts).keys() - {PROGRAM}:
            return found  # it has no record of a study's loop
        if version["python"] == Part().python:
            found += (f"the code of {name}" for name in differing(version["code"], now))
        values = {name[1:]: digest(value) for name, value in now.items() if name[0] == "="}
        found += (
            n
            for n in differing(version["values"], values)
            if not SEARCH_KEYS.fullmatch(last_name(n))
        )
        return found + self.inputs.changes_since_format3(version["files"])


def check_identity(
    directory: RunDirectory,
    config: SearchConfig,
    identity: Identity,
    program: Program | None,
    keep_results: bool,
) -> bool:
    """Refuse another's results, or say whether the program has changed. Hold the lock."""
    with snapshot(directory) as db:
        stored, has_results = read_stored(db), queries.has_results(db)
    changes = evaluator_changes(config, identity, stored) if program else []
    changes += program.changes(stored) if program else []
    is_asked = identity.evaluator == ASKED
    if other := search_changes(config, identity, stored):
        raise InputError(
            "\n  ".join([f"{directory.path} holds a different search:", *other, *listed(changes)])
            + f"\nChange that back, {_ELSEWHERE}"
            + _restart_advice(config, directory, is_asked)
        )
    if changes and has_results and not keep_results:
        raise InputError(
            "\n  ".join([f"{directory.path} holds a different search's results:", *listed(changes)])
            + "\nIf they still hold, as after mending a crash, go on with --keep-results (in "
            f"Python, keep_results=True). If not, change that back, {_ELSEWHERE}"
            + _restart_advice(config, directory, is_asked)
        )
    if program and stored.program is None:
        _scrub(directory)
    if changes and not has_results and not keep_results:
        writer.forget_measurements(directory.database)
    return bool(changes)


def refuse_changed_code(config: SearchConfig, directory: RunDirectory) -> None:
    """For what uses a search's weights. Call it in the config's folder, as it loads the code."""
    assert isinstance(config.evaluator, EvaluatorSettings)
    stored = stored_settings(directory)
    program = Program(config, directory, fingerprint(config.evaluator.sources()))
    if changes := program.changes(stored):
        lead = f"the search in {directory.path} ran other code:"
        raise InputError(
            "\n  ".join([lead, *listed(changes)]) + "\nChange that back. Or, if its results "
            f"still hold, say so once with `evoladder resume {directory.path} --keep-results`."
        )


def _without_the_nodes_variables(made_of: Fingerprint) -> Fingerprint:
    """A variable that a node's environment has and ours lacks describes that node."""

    def is_ours(name: str) -> bool:
        return not name.startswith("$") or name[1:] in os.environ

    parts = {
        key: replace(
            part, values={n: v for n, v in part.values.items() if is_ours(n) or v == digest("")}
        )
        for key, part in made_of.parts.items()
    }
    return replace(made_of, parts=parts)


def _trainers(parts: Mapping[str, Part]) -> dict[str, Part]:
    return {key: part for key, part in parts.items() if key not in _BESIDE_TRAINING}


_FLAGS = ("strategy", "seed", "budget", "time", "workers", "devices")


def _restart_advice(config: SearchConfig, old: RunDirectory, is_asked: bool) -> str:
    names = (Path(f"{old.path}-{number}") for number in itertools.count(2))
    new = next(name for name in names if not os.path.lexists(name))
    lead = "To start a new search that is warm from this one"
    if config.search.strategy in TAKING_NO_ADVICE:
        config = config.with_search(strategy="ladder")
        lead = 'To start a new search, with strategy="ladder", that is warm from this one'
    if config.file is None or is_asked:
        return f'{lead}, give it dir="{new}" and warm_start=["{old.path}"].'
    file = [] if config.file == DEFAULT_SEARCH else [config.file]
    words = ["evoladder", "run", *file, "--dir", new, "--warm-start", old.path]
    with suppress(InputError):  # the file has gone, or changed, since a resume's config was stored
        words += _flags(config, read_config(config.file))
    return f"{lead}:\n  {shlex.join(map(str, words))}"


def _flags(config: SearchConfig, as_written: SearchConfig) -> list[object]:
    """Those that make the file's search this one."""
    flags: list[object] = []
    for name in _FLAGS:
        value = getattr(config.search, name)
        if value is not None and value != getattr(as_written.search, name):
            if name == "strategy" and ".py:" in value:
                value = config.folder / value
            flags += [f"--{name}", ",".join(map(str, value)) if isinstance(value, list) else value]
    return flags


def _scrub(directory: RunDirectory) -> None:
    """Remove the variables and commands that formats up to 3 kept in clear, also from copies."""
    for copy in directory.path.glob("search.db.format[0-9]"):
        with suppress(sqlite3.DatabaseError):  # a damaged copy must not hold up the search
            _scrub_file(copy)
    _scrub_file(directory.database)


def _scrub_file(database: Path) -> None:
    with closing(sqlite3.connect(database)) as file, in_current_format(file) as db:
        stored = read_stored(db)
    changes = masked_settings(stored)
    secrets = secrets_in(stored.config.evaluator["command"]) if changes else set()
    if stored.earlier_programs:
        changes["earlier_programs"] = stored.earlier_programs
    if changes:
        writer.scrub(database, changes, secrets)
