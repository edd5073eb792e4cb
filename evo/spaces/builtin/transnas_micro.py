"""TransNAS-Bench-101 micro cells."""

from evaluators.architectures import transnas_micro
from evo.spaces.builtin.dense import DenseFamily


class TransnasMicro(DenseFamily[transnas_micro.Cell]):
    def __init__(self) -> None:
        super().__init__(transnas_micro.OPERATIONS, transnas_micro.Cell)

    def parse(self, text: str) -> transnas_micro.Cell:
        return transnas_micro.parse(text)
