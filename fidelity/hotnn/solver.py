"""Exact optimal transport between uniform masses, from POT."""

import functools
import importlib
import os
import sys
import threading
from types import ModuleType

import numpy as np

_BACKENDS = {"torch": "PYTORCH", "jax": "JAX", "cupy": "CUPY", "tensorflow": "TENSORFLOW"}
_importing = threading.Lock()


@functools.cache
def _pot() -> ModuleType:
    """Import POT without the array libraries that it would load, which may claim GPU memory.

    The switches are set only meanwhile: workers inherit the environment, and their POT is theirs.
    """
    with _importing:
        wanted = [
            f"POT_BACKEND_DISABLE_{b}" for lib, b in _BACKENDS.items() if lib not in sys.modules
        ]
        switches = [switch for switch in wanted if switch not in os.environ]
        os.environ.update(dict.fromkeys(switches, "1"))
        try:
            return importlib.import_module("ot")
        finally:
            for switch in switches:
                del os.environ[switch]


def optimal_plan(cost: np.ndarray) -> np.ndarray:
    rows, columns = cost.shape
    plan: np.ndarray = _pot().emd(
        np.full(rows, 1 / rows),
        np.full(columns, 1 / columns),
        cost,
        center_dual=False,
        check_marginals=False,
    )
    return plan
