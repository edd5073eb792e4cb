"""The [options.ray] table, and the resources that one slot takes of a node."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import Field, field_validator

from evaluators.settings import Section

_ADDRESS = re.compile(r"auto|(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})")


class RayOptions(Section):
    """Where the Ray cluster is, and what a worker takes of it."""

    address: str | None = None
    """The head's "host:port", or "auto". By default $RAY_ADDRESS, or else a private local Ray."""
    cpus: float = Field(1, ge=0.001, allow_inf_nan=False)
    """For each worker."""
    gpus: float | None = Field(None, ge=0, allow_inf_nan=False)
    """For each worker: whole ones, or a share such as 0.5. By default 1 if the cluster has any."""
    exclude: tuple[str, ...] = ()
    """Files and folders not to send to the nodes, such as ["data", "*.ckpt"]."""
    include: tuple[str, ...] = ()
    """Dotfiles and key-like files that the nodes do need, such as [".env", "credentials.json"]."""
    shared_folder: bool = False
    """True where every node has the config's folder at the same path, so that nothing is sent."""

    @field_validator("address")
    @classmethod
    def _is_an_address(cls, address: str | None) -> str | None:
        return address if address is None else checked_address(address)

    @field_validator("gpus")
    @classmethod
    def _whole_or_a_share(cls, gpus: float | None) -> float | None:
        if gpus and not (gpus.is_integer() or 0.001 <= gpus < 1):
            raise ValueError(f"give whole GPUs or a share of one, such as 0.5, not {gpus:g}")
        return gpus


def checked_address(address: str) -> str:
    match = _ADDRESS.fullmatch(address.strip())
    if not match or not 1024 <= int(match[1] or 1024) <= 65535:
        raise ValueError(
            f'{address!r} should be "auto" or the head\'s host and port, such as "node1:6379". '
            "The search runs on one of the cluster's nodes, not through ray://"
        )
    return match[0]


@dataclass(frozen=True)
class SlotResources:
    cpus: float
    gpus: float

    def __str__(self) -> str:
        return " and ".join(
            f"{amount:g} {name}{'' if amount == 1 else 's'}" for name, amount in self.bundle.items()
        )

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def slots_on(self, node: Mapping[str, float]) -> int:
        """Return how many slots fit in a node's resources."""
        by_cpus = _times(node.get("CPU", 0), self.cpus)
        if not self.gpus:
            return by_cpus
        gpus = int(node.get("GPU", 0))
        # A share never spans two GPUs.
        by_gpus = gpus * _times(1, self.gpus) if self.gpus < 1 else _times(gpus, self.gpus)
        return min(by_cpus, by_gpus)


def _times(whole: float, part: float) -> int:
    return math.floor(round(whole / part, 6))
