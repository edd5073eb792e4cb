"""What evaluators are given, and the tools to write and test them."""

import importlib
from typing import TYPE_CHECKING, Any

from evaluators.integrations.hooks import hooked
from evaluators.job import Job, Stopped

if TYPE_CHECKING:
    from evaluators.check import check_evaluator
    from evaluators.integrations.optuna.evaluator import from_optuna
    from evaluators.trainer.proxies.scores import zero_cost_scores
    from evaluators.trainer.proxies.tracing import graph_features

__all__ = [
    "Job",
    "Stopped",
    "check_evaluator",
    "from_optuna",
    "graph_features",
    "hooked",
    "zero_cost_scores",
]

# Loaded on first use: the proxies import torch.
_HOMES = {
    "check_evaluator": "evaluators.check",
    "from_optuna": "evaluators.integrations.optuna.evaluator",
    "graph_features": "evaluators.trainer.proxies.tracing",
    "zero_cost_scores": "evaluators.trainer.proxies.scores",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
