"""Kill real searches at random moments, and check that nothing is lost, doubled or miscredited."""

import random
from collections import Counter
from pathlib import Path

from benchmarks.soak.search import Soak
from benchmarks.soak.upgrade import kill_an_upgrade

# A worker's death is the commonest in real searches.
VICTIMS = ("worker", "coordinator", "study", "worker", "both", "shell", "worker", "upgrade")


def soak(folder: Path, kills: int, seed: int) -> str:
    """Raises AssertionError at the first broken promise."""
    rng = random.Random(seed)
    trial = Soak(folder.resolve(), rng)
    victims = [VICTIMS[number % len(VICTIMS)] for number in range(kills)]
    rng.shuffle(victims)
    try:
        for victim in victims:
            if victim == "upgrade":
                kill_an_upgrade(rng)
            else:
                trial.kill(victim)
        return f"{kills} kills {dict(Counter(victims))}: {trial.finish()}, all accounted for."
    finally:
        if trial.search:
            trial.search.kill()
