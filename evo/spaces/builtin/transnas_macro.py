"""TransNAS-Bench-101 macro networks: a gene for each of six modules, any of which may be absent."""

import functools
import itertools
import random
from collections.abc import Iterator

from evaluators.architectures import transnas_macro as macro
from evaluators.architectures.transnas_macro import DEPTHS, KINDS, Network
from evo.spaces.builtin.family import Family
from evo.spaces.genes import Choice, Genome
from fidelity.hotnn import Block, Chain, Layout

_MODULE = Choice(("absent", "plain", "widens", "downsamples", "both"))  # by their digits
_BLOCKS = {kind: Block((macro.downsamples(kind), macro.widens(kind))) for kind in KINDS}


class TransnasMacro(Family[Network]):
    def __init__(self) -> None:
        self.genes = [_MODULE] * DEPTHS[-1]
        self.layout = Layout(traits=2, depths=DEPTHS)

    def parse(self, text: str) -> Network:
        return macro.parse(text)

    def genome(self, arch: Network) -> Genome:
        return [*arch.modules, *[0] * (len(self.genes) - len(arch.modules))]

    def build(self, genome: Genome) -> Network | None:
        modules = tuple(filter(None, genome))
        return None if macro.problem_with(modules) else Network(modules)

    def chain(self, arch: Network) -> Chain:
        return tuple(_BLOCKS[module] for module in arch.modules)

    def sample(self, rng: random.Random) -> Network:
        """Uniform, which random genomes are not: a short network has several."""
        return rng.choice(_networks())

    def architectures(self) -> Iterator[Network]:
        return iter(_networks())


@functools.cache
def _networks() -> list[Network]:
    every = (modules for depth in DEPTHS for modules in itertools.product(KINDS, repeat=depth))
    return [Network(modules) for modules in every if not macro.problem_with(modules)]
