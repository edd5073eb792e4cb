"""These names have moved to `fidelity.scores`."""

from fidelity.scores import merits as merits
