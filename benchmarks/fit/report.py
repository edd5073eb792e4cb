"""What the kept runs show. A run is compared only with those of its machine, data and seed."""

from collections import defaultdict
from statistics import mean

from benchmarks import markdown
from benchmarks.fit import data

Row = dict[str, str]
SEEDS = 3
PLAIN, OPTUNA = ("plain-12", "plain-20"), ("optuna-median", "optuna-halving")
RESNETS = tuple(f"{kind}-{pixels}" for kind in ("linear", "tuned") for pixels in (64, 128, 224))
BASELINES = ("commonest", *PLAIN, *RESNETS)
METHODS = ("fit", *BASELINES, *OPTUNA, "fit-scratch")
_LEADS = (
    ("no worse than the best baseline, and 2 ahead on average", "fit", BASELINES, 0, 2),
    ("ahead of Optuna", "fit", OPTUNA, 0.01, 0),
    ("from scratch, 2 ahead of the plain network", "fit-scratch", PLAIN, 2, 2),
)
"""Ours, its rivals, and the least lead on each data set and on average."""
_TIME_TOLERANCE = 0.1


def report(rows: list[Row]) -> str:
    parts = []
    for seconds in sorted({row["seconds"] for row in rows}, key=int):
        some = [row for row in rows if row["seconds"] == seconds]
        parts += [f"Test accuracy after {seconds} s:", _table(some), _targets(some)]
    return "\n\n".join(parts)


def lead(rows: list[Row], name: str, ours: str, rivals: tuple[str, ...]) -> tuple[float, bool]:
    """Over the rival that comes closest, or nan; and whether each has been met on every seed."""
    differences: dict[str, dict[str, float]] = defaultdict(dict)
    for (named, seed, _), found in _trials(rows).items():
        if named == name and ours in found:
            for rival in found.keys() & rivals:
                differences[rival][seed] = found[ours] - found[rival]
    least = min((mean(each.values()) for each in differences.values()), default=float("nan"))
    return least, all(len(differences[rival]) >= SEEDS for rival in rivals)


def _trials(rows: list[Row]) -> dict[tuple[str, str, str], dict[str, float]]:
    trials: dict[tuple[str, str, str], dict[str, float]] = defaultdict(dict)
    for row in rows:
        trials[row["data"], row["seed"], row["machine"]][row["method"]] = float(row["accuracy"])
    return trials


def _table(rows: list[Row]) -> str:
    lines = [
        [*trial, *(f"{found[method]:.1f}" if method in found else "-" for method in METHODS)]
        for trial, found in sorted(_trials(rows).items())
    ]
    return markdown.table(["data", "seed", "machine", *METHODS], lines)


def _targets(rows: list[Row]) -> str:
    lines = []
    for target, ours, rivals, least, least_mean in _LEADS:
        leads, are_whole = zip(*(lead(rows, n, ours, rivals) for n in data.NAMES), strict=True)
        holds = min(leads) >= least and mean(leads) >= least_mean
        shown = ", ".join(f"{each:+.1f}".replace("+nan", "-") for each in leads)
        lines.append([target, shown, markdown.verdict(holds) if all(are_whole) else "not all run"])
    if fits := [row for row in rows if row["method"].startswith("fit")]:
        shares = [float(row["took"]) / float(row["seconds"]) for row in fits]
        is_on_time = max(abs(share - 1) for share in shares) <= _TIME_TOLERANCE
        span = f"{min(shares):.0%} to {max(shares):.0%}"
        lines.append(["ends within 10% of the time", span, markdown.verdict(is_on_time)])
        same = sum(row["card"] == row["accuracy"] for row in fits)
        verdict = markdown.verdict(same == len(fits))
        lines.append(["`predict` gives the card's score", f"{same} of {len(fits)}", verdict])
    return markdown.table(["target", "measured", "met"], lines)
