"""Gather each search's sections, and fill the templates with them."""

import json
import os
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from evaluators.redaction import redacted, secrets_in
from evaluators.trainer.review import read_review
from evo.core.objectives import Objectives, deviation
from evo.reports import wording
from evo.reports.advice import advice_on, outlook
from evo.reports.page import charts, findings
from evo.reports.page.charts import front_charts, mistakes_in
from evo.reports.page.diagrams import ancestry, architecture_diagrams, arrange
from evo.reports.page.findings import gene_effects, proxy_standings, sample_curves
from evo.reports.page.verdicts import packed_verdicts
from evo.reports.record import Record, advisers, read_record
from evo.reports.wording import printable
from evo.store.directory import RunDirectory
from evo.store.reading import Status, read_status

_OUR_PAGE = re.compile(
    rb'<!doctype html>\s*<html lang="en">.* \xc2\xb7 evoladder</title>.*'
    rb"<footer>Written by evoladder on [^<]*</footer>\s*</main>\s*<script>.*</script>\s*</body>\s*"
    rb"</html>\s*",
    re.DOTALL,
)


@dataclass(frozen=True)
class Search:
    name: str
    directory: RunDirectory
    status: Status
    record: Record


def render_page(directories: Sequence[RunDirectory], with_samples: bool = False) -> str:
    """Only `with_samples` does it show any of the user's data, or of its files' names."""
    searches = [
        Search(name, directory, read_status(directory), read_record(directory))
        for name, directory in zip(_names(directories), directories, strict=True)
    ]
    return _template().render(
        runs=[_sections(search) for search in searches],
        comparisons=_comparisons(searches) if len(searches) > 1 else [],
        written=time.strftime("%Y-%m-%d %H:%M %Z"),
        with_samples=with_samples,
    )


def is_a_report(file: Path) -> bool:
    """Whether it is a page that this release or an earlier one wrote."""
    return bool(_OUR_PAGE.fullmatch(file.read_bytes()))


def _names(directories: Sequence[RunDirectory]) -> list[str]:
    """As much of each path as tells it from the others."""
    common = Path(os.path.commonpath([directory.path.parent for directory in directories]))
    return [str(directory.path.relative_to(common)) for directory in directories]


def _sections(search: Search) -> dict[str, Any]:
    record, best = search.record, search.record.best
    ascent, curves = findings.ascent(record), sample_curves(search.directory, record)
    review = read_review(search.status.best.checkpoint) if search.status.best else None
    config = record.settings.config  # an earlier release stored a command's secrets
    secrets = secrets_in(config.evaluator.get("command", []))
    return {
        "name": search.name,
        "config": redacted(asdict(config), secrets),
        "evaluator": redacted(record.settings.identity.evaluator, secrets),
        "status": search.status,
        "ending": _in_short(search.status.message),
        "record": record,
        "advice": advice_on(search.directory, record),
        "ascent": ascent,
        "ascent_chart": charts.best_against_cost(record, ascent),
        "front_charts": front_charts(record),
        "curves": curves,
        "curves_chart": charts.learning_curves(record, curves),
        "predictions_chart": charts.predicted_against_actual(record),
        "timeline_chart": charts.timeline(record),
        "funnel": findings.funnel(record),
        "proxies": proxy_standings(record),
        "advisers": advisers(record),
        "genes": gene_effects(record),
        "failures": findings.error_groups(record, "failed"),
        "setbacks": findings.error_groups(record, "rejected", "interrupted"),
        "cells": [arrange(d) for d in architecture_diagrams(record, best)] if best else [],
        "ancestry": arrange(ancestry(record, best)) if best and best.parents else None,
        "mistakes": mistakes_in(review) if review else None,
        "verdicts": packed_verdicts(record, search.status.state),
    }


def _in_short(message: str) -> str:
    """A message that goes on to a traceback keeps only its headline."""
    sentence, _, error = message.partition("\n")
    return f"{wording.one_line(sentence)} {wording.headline(error) if error else ''}"


def _comparisons(searches: list[Search]) -> list[dict[str, Any]]:
    """Only searches with one metric and direction can share an axis."""
    groups: dict[Objectives, list[Search]] = defaultdict(list)
    for search in searches:
        groups[search.record.history.objectives].append(search)
    comparisons = []
    for objectives, group in groups.items():
        ascents = [findings.ascent(search.record) for search in group]
        identities = [search.record.settings.identity for search in group]
        problems = {(i.evaluator, i.data, i.epochs) for i in identities}
        comparisons.append(
            {
                "metric": objectives.metric,
                "rows": list(zip(group, ascents, charts.line_colours(len(group)), strict=True)),
                "chart": charts.compared(objectives, ascents),
                "problems_differ": len(problems) > 1,
            }
        )
    return comparisons


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evo.reports.page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=wording.counted,
        duration=wording.duration,
        outlook=outlook,
        line=wording.one_line,
        number=wording.number,
        printable=printable,
        readable=partial(json.dumps, indent=2, ensure_ascii=False),
        mean=statistics.mean,
        stdev=deviation,
    )
    return environment.get_template("page.html")
