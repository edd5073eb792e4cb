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
"""The inline backend has no workers and no class, as the session runs its jobs itself."""


def backend_class(name: str) -> "type[Backend]":
    found: type[Backend] = pkgutil.resolve_name(BACKENDS[name])
    return found
