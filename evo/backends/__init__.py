"""The ways to run a job, by name. Each is imported only when it is used."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evo.backends.base import Backend

MOST_WORKERS = 4096
BACKENDS = {
    "process": "evo.backends.process:ProcessBackend",
    "task": "evo.backends.task:TaskBackend",
    "ray": "evo.backends.ray:RayBackend",
}
INLINE = "inline"
"""It has no workers and no class: evo.session.inline runs its jobs."""


def backend_class(name: str) -> "type[Backend]":
    found: type[Backend] = pkgutil.resolve_name(BACKENDS[name])
    return found
