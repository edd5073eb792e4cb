"""The whole page, which is the same whether it is saved to a file or served live."""

import base64
import gzip
import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from plotly.offline import get_plotlyjs

from evo.core.objectives import Objectives
from evo.reports.page.templating import render
from evo.reports.page.view import RunView, without_secrets
from evo.store.directory import RunDirectory
from evo.store.settings import StoredSettings, stored_settings

VERDICTS_A_CHUNK = 1000
"""A saved page unpacks only the chunk of the candidate that is looked up."""
_SCRIPTS = ("explorer.js", "plots.js", "charts.js", "table.js", "steering.js", "page.js")
_OUR_PAGE = re.compile(
    rb'<!doctype html>\s*<html lang="en">.* \xc2\xb7 evoladder</title>.*'
    rb"<footer>Written by evoladder on [^<]*</footer>\s*</main>\s*<script>.*</script>\s*</body>\s*"
    rb"</html>\s*",
    re.DOTALL,
)


def saved_page(directories: Sequence[RunDirectory], with_samples: bool = False) -> str:
    """Return a page that loads nothing. Only `with_samples` does it show any of the user's data."""
    names = names_of(directories)
    views = [RunView(*run, False, with_samples) for run in zip(names, directories, strict=True)]
    updates = [view.update() for view in views]
    parts = [{name: part.pop("html") for name, part in it["parts"].items()} for it in updates]
    for view, update in zip(views, updates, strict=True):
        ids, size = update["columns"]["id"], VERDICTS_A_CHUNK
        chunks = (ids[first : first + size] for first in range(0, len(ids), size))
        update["verdicts"] = [_packed(list(map(view.verdict, chunk))) for chunk in chunks]
    settings = [view.record.settings for view in views]
    return _page(names, settings, parts, comparison(views), _packed(updates))


def live_page(directories: Sequence[RunDirectory]) -> str:
    """Return the page with its parts empty. It asks the server for them."""
    settings = list(map(stored_settings, directories))
    return _page(names_of(directories), settings, [{} for _ in directories], "", data=None)


def is_a_report(file: Path) -> bool:
    """Say whether it is a page that this release or an earlier one wrote."""
    return bool(_OUR_PAGE.fullmatch(file.read_bytes()))


def names_of(directories: Sequence[RunDirectory]) -> list[str]:
    """Return as much of each path as tells it from the others."""
    common = Path(os.path.commonpath([directory.path.parent for directory in directories]))
    return [str(directory.path.relative_to(common)) for directory in directories]


def comparison(views: Sequence[RunView]) -> str:
    """Render what several searches found, and the settings in which they differ."""
    if len(views) < 2:
        return ""
    settings = [view.record.settings for view in views]
    tables = [dict(_flat(without_secrets(_settings_of(it), it))) for it in settings]
    keys = sorted({key for table in tables for key in table})
    rows = {key: [table.get(key) for table in tables] for key in keys}
    problems = {(it.identity.evaluator, it.identity.data, it.identity.epochs) for it in settings}
    return render(
        "comparison.html",
        views=views,
        differences={key: row for key, row in rows.items() if len(set(row)) > 1},
        problems_differ=len(problems) > 1,
    )


def _settings_of(stored: StoredSettings) -> dict[str, Any]:
    """Add the defaults that a search was run with, so that writing one out is no difference."""
    tables, identity = asdict(stored.config), asdict(stored.identity)
    used = ("metric", "direction", "epochs", "rungs", "strategy", "seed", "score")
    return tables | {"search": tables["search"] | {key: identity[key] for key in used}}


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)


def _page(
    names: Sequence[str],
    settings: Sequence[StoredSettings],
    parts: Sequence[Mapping[str, str]],
    compared: str,
    data: str | None,
) -> str:
    groups: dict[Objectives, list[int]] = {}  # only those with the same objectives share axes
    for index, stored in enumerate(settings):
        groups.setdefault(stored.objectives, []).append(index)
    script, (library, digest) = _script(), _library()
    return render(
        "page.html",
        names=names,
        parts=parts,
        groups=groups,
        comparison=compared,
        data=data,
        is_live=data is None,
        library=library,
        script=script,
        allowed=f"'sha256-{_digest(script)}' 'sha256-{digest}'",
        written=time.strftime("%Y-%m-%d %H:%M %Z"),
    )


@cache
def _script() -> str:
    return "".join((files(__package__) / "scripts" / name).read_text("utf-8") for name in _SCRIPTS)


@cache
def _library() -> tuple[str, str]:
    """Return Plotly packed, and the digest by which the page may run it."""
    source = get_plotlyjs()
    return _gzipped(source), _digest(source)


def _digest(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _packed(value: object) -> str:
    return _gzipped(json.dumps(value, separators=(",", ":"), allow_nan=False))


def _gzipped(text: str) -> str:
    """In base64 it is small, and nothing in it can be taken for markup."""
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()
