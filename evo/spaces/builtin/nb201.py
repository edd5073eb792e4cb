"""NAS-Bench-201 cells."""

import random

from evaluators.architectures import nb201, pasted
from evo.spaces.builtin.dense import DenseFamily


class Nb201(DenseFamily[nb201.Cell]):
    def __init__(self) -> None:
        super().__init__(nb201.OPERATIONS, nb201.Cell)

    def parse(self, text: str) -> nb201.Cell:
        return nb201.parse(text)

    def read(self, given: object, rng: random.Random | None = None) -> nb201.Cell:
        return self.parse(pasted.nb201_cell(given))
