"""The built-in spaces. To add one, write a module here with a `Family`, and add a line below."""

import pkgutil
from typing import Any

from evo.spaces.builtin.family import Family

_FAMILIES = {
    "nb201": "nas_bench:Nb201",
    "nb101": "nas_bench:Nb101",
    "darts": "darts:Darts",
    "transnas-micro": "nas_bench:TransnasMicro",
    "transnas-macro": "nas_bench:TransnasMacro",
    "mobile": "mobile:Mobile",
}
NAMES = tuple(_FAMILIES)
CUTS = "cuts"
"""`shrink` makes this space from a model, so a config does not name it."""


def family_class(name: str) -> type[Family[Any]]:
    place = "cuts:Cuts" if name == CUTS else _FAMILIES[name]
    family: type[Family[Any]] = pkgutil.resolve_name(f"{__name__}.{place}")
    return family
