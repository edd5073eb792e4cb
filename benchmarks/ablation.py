"""What each of the ladder's mechanisms is worth: the same searches, with one switched off."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks import markdown, ours
from benchmarks.arguments import available, search_parser
from benchmarks.cache import Cache, digest
from benchmarks.catalogue import Benchmark, read_finals, select
from benchmarks.methods import plan
from benchmarks.protocol import Scores
from benchmarks.standings import TITLES
from evo.strategies.ladder.strategy import Ladder, Mechanisms

# Each is tried on the families of tables that give it something to work with.
FAMILIES = {
    "proxies": ("nb201", "transnas"),
    "graphs": ("nb201", "transnas"),
    "curves": ("taskset",),
}
COSTS = (15, 25, 50)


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
    mechanisms = Mechanisms(**{without: False} if without else {})
    get = (
        cache.load if cached_only else partial(cache.fetch, search=partial(ours.search, data=data))
    )
    ranks = np.full((len(tables), len(plan("ladder", tables[0], seeds)), len(COSTS)), np.nan)
    with mock.patch.object(Ladder, "mechanisms", mechanisms):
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


def main() -> None:
    parser = search_parser(__doc__)
    parser.add_argument("--without", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    args = parser.parse_args()
    rows = []
    for mechanism in args.without:
        for family in FAMILIES[mechanism]:
            if tables := available(select([family]), args.data):
                whole, ablated = (
                    _log_ranks(without, tables, args.seeds, args.data, args.cached)
                    for without in (None, mechanism)
                )
                cells = [_comparison(whole[..., i], ablated[..., i]) for i in range(len(COSTS))]
                rows.append([mechanism, TITLES[family], *cells])
    print(
        "Rank with the mechanism → without it (1 is the optimum), and the ratio's 95% interval.\n"
    )
    print(markdown.table(["without", "tables", *(f"at cost {cost}" for cost in COSTS)], rows))


if __name__ == "__main__":
    main()
