"""These names have moved to `evo.spaces.genes.kinds`."""

from evo.spaces.genes.kinds import MAX_NESTING as MAX_NESTING
from evo.spaces.genes.kinds import as_json as as_json
from evo.spaces.genes.kinds import is_number as is_number
from evo.spaces.genes.kinds import plain as plain
from evo.spaces.genes.kinds import shown as shown
from evo.spaces.genes.kinds import token as token
