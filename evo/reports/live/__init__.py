"""Show a running search on standard error, or in a notebook's cell."""

from evo.reports.live.watcher import live_view

__all__ = ["live_view"]
