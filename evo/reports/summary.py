"""A search's status, as plain text."""

from evo.store.reading import Status


def summary(status: Status) -> str:
    budget = "" if status.budget is None else f" of {status.budget:g}"
    counts = ", ".join(f"{count} {name}" for name, count in status.trainings.items())
    lines = [
        ("State", f"{status.state}. {status.message}".removesuffix(". ")),
        ("Spent", f"{status.spent:.2f}{budget} full trainings, by {status.strategy}"),
        ("Jobs", counts or "none"),
        ("Ladder", _ladder(status)),
        *_best(status),
        *(("Start", _start(status, key, value)) for key, value in status.start.items()),
        *((f"Worker {worker}", activity) for worker, activity in status.workers.items()),
    ]
    return "\n".join(f"{label:<11}{printable(text)}" for label, text in lines)


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _ladder(status: Status) -> str:
    return ", ".join(
        f"{count} at epoch {epoch}" if epoch else f"{count} scored by proxies"
        for epoch, count in status.rungs.items()
        if epoch or count
    )


def _best(status: Status) -> list[tuple[str, str]]:
    best = status.best
    if best is None:
        return [("Best", "none: no feasible candidate is fully trained")]
    lines = [("Best", f"{status.metric} {best.value:.6g}"), ("Candidate", best.key)]
    return [*lines, ("Checkpoint", str(best.checkpoint))] if best.checkpoint else lines


def _start(status: Status, key: str, value: float | None) -> str:
    if value is None:
        return f"no result: {key}"
    lead = f" (the best differs by {status.best.value - value:+.4g})" if status.best else ""
    return f"{status.metric} {value:.6g}{lead}: {key}"
