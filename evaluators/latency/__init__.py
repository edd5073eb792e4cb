"""How long a model takes over one input, repeatably, while other workers train."""

from evaluators.latency.meter import latency_ms

__all__ = ["latency_ms"]
