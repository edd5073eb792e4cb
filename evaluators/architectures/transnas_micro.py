"""TransNAS-Bench-101 micro networks: `64-41414-a_bc_def`, one digit for each edge of the cell."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from evaluators.architectures import dense, notation
from evaluators.errors import InputError

OPERATIONS = ("none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3")
"""An operation's place here is its digit in the notation."""
MODULES = (4, 1, 4, 1, 4)
"""Every micro network has this skeleton, given in the digits of the macro notation."""
_PREFIX = "64-41414-"


@dataclass(frozen=True)
class Cell:
    operations: tuple[str, ...]
    """Each of `dense.EDGES` has one operation."""

    def __str__(self) -> str:
        return _PREFIX + "{}_{}{}_{}{}{}".format(*map(OPERATIONS.index, self.operations))

    def identity(self) -> str:
        # A skip from the input changes stride and width, so it has weights of its own.
        return dense.formula(
            [
                "reduce" if source == 0 and operation == dense.SKIP else operation
                for (source, _), operation in zip(dense.EDGES, self.operations, strict=True)
            ]
        )


@notation.parser("transnas-micro")
def parse(text: str) -> Cell:
    if not text.startswith(_PREFIX):
        raise InputError(f"it must start with {_PREFIX!r}, as in {_PREFIX}3_01_213.")
    cell = text.removeprefix(_PREFIX)
    if not re.fullmatch(r"[0-9]_[0-9]{2}_[0-9]{3}", cell):
        raise InputError(f"the cell must be six digits grouped as in 3_01_213, not {cell!r}.")
    return from_naslib([int(digit) for digit in cell if digit != "_"])


def from_naslib(indices: Sequence[int]) -> Cell:
    return Cell(notation.by_index(indices, OPERATIONS, len(dense.EDGES)))
