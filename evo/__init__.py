"""Evolutionary neural architecture search on a fidelity ladder.

`__init__.pyi` lists the public names. Each loads on first use, so that workers and the command
line start quickly.
"""

import importlib.util

import lazy_loader

from evo.core.importing import collecting_seldom

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = collecting_seldom()(_load)


def _refuse_shadows() -> None:
    for package in ("evaluators", "fidelity"):
        found = importlib.util.find_spec(package)
        ours = __file__.removesuffix("evo/__init__.py") + f"{package}/__init__.py"
        if found is not None and found.origin != ours:
            raise ImportError(
                f"{found.origin} shadows evoladder's own `{package}` package. "
                "Rename it, or uninstall it if it is another project's."
            )


_refuse_shadows()
