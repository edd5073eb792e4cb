"""How long a model takes over one input, repeatably, while other workers train."""

from evaluators.trainer.latency.meter import BUILT_IN, Meter

__all__ = ["BUILT_IN", "Meter"]
