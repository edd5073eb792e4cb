"""These names have moved to `evo.core.objectives`."""

from evo.core.objectives import Front as Front
from evo.core.objectives import Point as Point
from evo.core.objectives import covers as covers
from evo.core.objectives import thinned as thinned
