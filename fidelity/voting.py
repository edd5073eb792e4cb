"""These names have moved to `fidelity.mpenas`."""

from fidelity.mpenas import vote as vote
