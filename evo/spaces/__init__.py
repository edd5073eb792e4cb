"""Search spaces: the built-in architectures, users' own genes, and the rows of a table."""

from evo.spaces.changes import conflicts, narrowings
from evo.spaces.genes.geneset import ARCH, Config
from evo.spaces.settings import DistanceSettings, SpaceSettings
from evo.spaces.space import Space, build_space
from evo.spaces.table import TableSpace, table_space

__all__ = [
    "ARCH",
    "Config",
    "DistanceSettings",
    "Space",
    "SpaceSettings",
    "TableSpace",
    "build_space",
    "conflicts",
    "narrowings",
    "table_space",
]
