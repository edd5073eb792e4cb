"""The page's templates, in which every value is escaped."""

import json
import statistics
import time
from functools import cache, partial
from typing import Any

import jinja2

from evo.core.objectives import deviation
from evo.reports import wording
from evo.reports.advice import outlook


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evo.reports.page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        counted=wording.counted,
        date=lambda seconds: time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)),
        duration=wording.duration,
        outlook=outlook,
        line=wording.one_line,
        number=wording.number,
        printable=wording.printable,
        readable=partial(json.dumps, indent=2, ensure_ascii=False),
        short=wording.with_short_floats,
        mean=statistics.mean,
        stdev=deviation,
    )
    for name in environment.list_templates(["html"]):  # or a part's first cost would include this
        environment.get_template(name)
    return environment
