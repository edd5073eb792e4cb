"""How long a model takes over one input, repeatably, while other workers train."""

from evaluators.latency.meter import exported_latency_ms, latency_ms

__all__ = ["exported_latency_ms", "latency_ms"]
