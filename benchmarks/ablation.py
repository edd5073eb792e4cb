"""What each of the ladder's mechanisms is worth: the same searches, with one switched off."""

import argparse
import math
import statistics
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks import markdown, ours
from benchmarks.arguments import available, search_parser
from benchmarks.cache import Cache, digest
from benchmarks.catalogue import FAMILIES, Benchmark, read_finals, select
from benchmarks.functions import our_search
from benchmarks.methods import plan
from benchmarks.protocol import REPORTING_SEEDS, Scores
from benchmarks.smooth import FUNCTIONS, TRIALS
from benchmarks.standings import TITLES
from evo.strategies.ladder import tuning
from evo.strategies.ladder.strategy import Ladder, Mechanisms
from fidelity.chain import links, projection

Changes = tuple[object, dict[str, object]]
"""A module or class, and the values that switch a part off."""

# Each is tried on the families of tables that give it something to work with.
ON_TABLES: dict[str, tuple[Changes, tuple[str, ...]]] = {
    "proxies": ((Ladder, {"mechanisms": Mechanisms(proxies=False)}), ("nb201", "transnas")),
    "graphs": ((Ladder, {"mechanisms": Mechanisms(graphs=False)}), ("nb201", "transnas")),
    "audit": ((tuning, {"AUDITED": 0}), ("arlbench", "boosting", "taskset")),
    "projection": ((projection, {"TURNED_LEADERS": math.inf}), ("boosting", "taskset")),
    "thrift": ((tuning, {"THRIFT": 0}), ("deepar",)),
}
ON_FUNCTIONS: dict[str, Changes] = {
    "refinement": (tuning, {"REFINED": 0, "SAVED_BY_REFINING": 0}),
    "smooth-scales": (links, {"FEWEST_FOR_SMOOTH": math.inf}),
    "waiting": (tuning, {"PATIENT_RESULTS": -1}),
}
COSTS = (15, 25, 50)


def _without(part: str | None) -> AbstractContextManager[object]:
    if part is None:
        return nullcontext()
    owner, values = ON_FUNCTIONS.get(part) or ON_TABLES[part][0]
    return mock.patch.multiple(owner, **values)


def _log_ranks(
    without: str | None,
    tables: Sequence[Benchmark],
    seeds: Sequence[int] | None,
    data: Path,
    cached_only: bool,
) -> np.ndarray:
    """By table, seed and cost; NaN beyond a table's horizon and for runs that are missing."""
    cache = ours.strategy_cache("ladder")
    if without:
        cache = Cache(digest(cache.version, without))
    get = (
        cache.load if cached_only else partial(cache.fetch, search=partial(ours.search, data=data))
    )
    ranks = np.full((len(tables), len(plan("ladder", tables[0], seeds)), len(COSTS)), np.nan)
    with _without(without):
        for by_seed, table in zip(ranks, tables, strict=True):
            for by_cost, run in zip(by_seed, plan("ladder", table, seeds), strict=True):
                if trace := get(run):
                    scores = Scores(table, read_finals(table, data), [trace])
                    by_cost[:] = [scores.rank(c) if c <= run.horizon else np.nan for c in COSTS]
    return np.log(ranks)


def _comparison(whole: np.ndarray, ablated: np.ndarray) -> str:
    """Both geometric mean ranks, and their ratio with its 95% interval over seeds."""
    # Tables of one family share their candidates, so a seed's luck is alike on all of them.
    by_seed = (ablated - whole).mean(axis=0)
    paired = np.isfinite(by_seed)
    if paired.sum() < 2:
        return "–"
    ratio = by_seed[paired].mean()
    margin = 1.96 * by_seed[paired].std(ddof=1) / math.sqrt(paired.sum())
    with_it, without = (math.exp(logs[:, paired].mean()) for logs in (whole, ablated))
    low, high = math.exp(ratio - margin), math.exp(ratio + margin)
    return f"{with_it:.1f} → {without:.1f} (×{low:.2f} to ×{high:.2f})"


def _print_ranks(parts: Sequence[str], args: argparse.Namespace) -> None:
    seeds, data, cached, rows = args.seeds, args.data, args.cached, []
    for part in parts:
        for family in ON_TABLES[part][1]:
            if family in args.families and (tables := available(select([family]), data)):
                whole, ablated = (_log_ranks(w, tables, seeds, data, cached) for w in (None, part))
                cells = [_comparison(whole[..., i], ablated[..., i]) for i in range(len(COSTS))]
                rows.append([part, TITLES[family], *cells])
    print("Rank with the part → without it (1 is the optimum), and the ratio's 95% interval.\n")
    print(markdown.table(["without", "tables", *(f"at cost {cost}" for cost in COSTS)], rows))


def _print_regrets(parts: Sequence[str], seeds: range) -> None:
    rows = []
    for part in (None, *parts):
        with _without(part):
            regrets = [[our_search(name, seed).regret for seed in seeds] for name in FUNCTIONS]
        rows.append([part or "nothing", *(f"{statistics.median(r):.2g}" for r in regrets)])
    print(f"\nMedian regret after {TRIALS} trials.\n")
    print(markdown.table(["without", *FUNCTIONS], rows))


def main() -> None:
    parser, parts = search_parser(__doc__), [*ON_TABLES, *ON_FUNCTIONS]
    parser.add_argument("--without", nargs="+", choices=parts, default=parts)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    args = parser.parse_args()
    if on_tables := [part for part in args.without if part in ON_TABLES]:
        _print_ranks(on_tables, args)
    if (on_functions := [p for p in args.without if p in ON_FUNCTIONS]) and not args.cached:
        _print_regrets(on_functions, args.seeds or REPORTING_SEEDS)


if __name__ == "__main__":
    main()
