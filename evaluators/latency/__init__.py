"""How long a model takes over one input, repeatably, while other workers train."""

from evaluators.latency.meter import check_latency, exported_latency_ms, latency_ms

__all__ = ["check_latency", "exported_latency_ms", "latency_ms"]
