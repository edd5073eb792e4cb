"""How far a search came to trust its sources, and the user's beliefs."""

from dataclasses import dataclass

from evo.reports.record import Record


@dataclass(frozen=True)
class Adviser:
    name: str
    trials: int | None
    """None for a belief."""
    trust: float | None = None
    """None until a fit has weighed it against results."""
    correlation: float | None = None


def advisers(record: Record) -> list[Adviser]:
    """The most trusted first."""
    stored = record.settings.sources.values()
    trials = {source["name"]: source["trials"] for sources in stored for source in sources}
    weighed = record.latest_figure("advisers") or {}
    rows = [Adviser(name, trials.get(name), **weighed.get(name, {})) for name in trials | weighed]
    return sorted(rows, key=lambda row: -(row.trust or 0))
