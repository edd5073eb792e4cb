"""Moving the real genes of promising candidates to where the model likes them best."""

import random
from collections.abc import Callable, Sequence

import numpy as np

from evo.spaces import Space
from evo.strategies.breeding import Proposal
from evo.strategies.ladder import tuning
from evo.strategies.ladder.features import Features
from evo.strategies.ladder.surrogate import Appraisal, Surrogate
from fidelity.chain.ascent import ascend
from fidelity.chain.links import Rows


def refined(
    proposals: Sequence[Proposal],
    space: Space,
    features: Features,
    surrogate: Surrogate,
    appraise: Callable[[Rows], Appraisal],
    rng: random.Random,
) -> list[Proposal]:
    """One for each that has moved. It may be a candidate that was tried already."""
    columns = {p: features.encoder.genes + column for p, column in space.real_columns().items()}
    if not (columns and proposals):
        return []
    weights = surrogate.chain.links[0].regression.kernel.logs
    places = sorted(columns, key=lambda place: -weights[columns[place]])[
        : tuning.MOST_REFINED_GENES
    ]
    moving = [columns[place] for place in places]
    points, unit = features.encoder(proposals), features.encoder.gene_unit

    def score(units: np.ndarray) -> np.ndarray:
        variants = points[np.repeat(np.arange(len(points)), units.shape[1])]
        variants.columns[:, moving] = units.reshape(-1, len(moving)) / unit
        appraisal = appraise(features.untrained(variants))
        return appraisal.bounds(tuning.START_OPTIMISM).reshape(units.shape[:2])

    place_in_space, moved = space.placer((), rng), []
    found = ascend(score, np.clip(points.columns[:, moving] * unit, 0, 1))
    for proposal, units in zip(proposals, found.tolist(), strict=True):
        genome = list(space.genome(proposal.config))
        for place, along in zip(places, units, strict=True):
            if genome[place] is not None:
                genome[place] = space.genes[place].at(along)
        if (config := place_in_space(genome)) is not None:
            moved.append(
                Proposal(space.key(config), space.identity(config), config, proposal.parents)
            )
    return moved
