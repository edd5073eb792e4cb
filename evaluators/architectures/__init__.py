"""The notations of the built-in spaces. Each is parsed here, once, without torch."""

from collections.abc import Callable
from typing import Protocol

from evaluators.architectures import darts, mobile, nb101, nb201, transnas_macro, transnas_micro


class Architecture(Protocol):
    """This is a valid, immutable architecture. `str` gives its canonical notation."""

    def identity(self) -> str:
        """Return text that two architectures of one notation share only if they are one network."""


NOTATIONS: dict[str, Callable[[str], Architecture]] = {
    "nb201": nb201.parse,
    "nb101": nb101.parse,
    "darts": darts.parse,
    "transnas-micro": transnas_micro.parse,
    "transnas-macro": transnas_macro.parse,
    "mobile": mobile.parse,
}
"""This maps each space to its parser, which raises InputError to say what is wrong in a text."""
