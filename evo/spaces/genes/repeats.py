"""These names have moved to `evo.spaces.genes.geneset`."""

from evo.spaces.genes.geneset import MAX_REPEATS as MAX_REPEATS
from evo.spaces.genes.geneset import RepeatingGeneSet as RepeatingGeneSet
from evo.spaces.genes.geneset import item_name as item_name
