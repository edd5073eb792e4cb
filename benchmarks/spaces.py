"""What sampling, breeding and encoding cost, and whether a table's length changes that."""

import itertools
import random
import time
from collections.abc import Callable, Iterator

from benchmarks import markdown
from evo.spaces import Space, SpaceSettings, build_space, table_space
from evo.spaces.builtin import NAMES
from evo.strategies.breeding import Breeder

ROUNDS, BROOD = 50, 30
NB101_CELLS = 423_624
GENES = {
    "block": {"choices": ["conv", "attention"]},
    "heads": {"choices": [2, 4, 8], "when": {"block": ["attention"]}},
    "width": {"low": 16, "high": 512, "log": True},
    "lr": {"low": 1e-4, "high": 1e-1, "log": True},
}


def spaces() -> Iterator[tuple[str, Callable[[], Space]]]:
    for name in NAMES:
        yield name, lambda name=name: build_space(SpaceSettings(name=name))
    yield "four genes", lambda: build_space(SpaceSettings(genes=GENES))
    # Every third numbered cell stands in for the benchmark's own choice of one numbering a cell.
    nb101 = SpaceSettings(name="nb101")
    numbered = itertools.islice(build_space(nb101).configs(), 0, 3 * NB101_CELLS, 3)
    archs = [config["arch"] for config in numbered]
    for rows in (1000, 20_000, len(archs)):
        some = random.Random(0).sample(archs, rows)
        yield f"nb101 table, {rows:,} rows", lambda some=some: table_space(nb101, some, {})


def costs(build: Callable[[], Space]) -> list[str]:
    """Seconds to open, then microseconds a candidate. Caches start cold."""
    started = time.process_time()
    space = build()
    opening = time.process_time() - started
    rng, taken = random.Random(0), set()
    breeder = Breeder(space, taken)
    first = breeder.random(BROOD, rng)
    taken.update(proposal.identity for proposal in first)
    parents = [proposal.config for proposal in first]
    fresh = [[space.sample(rng) for _ in range(BROOD)] for _ in range(ROUNDS)]
    jobs = [
        lambda _: breeder.random(BROOD, rng),
        lambda _: breeder.offspring(parents, BROOD, rng),
        lambda _: breeder.mutants(parents, BROOD, rng),
        space.encode,
        space.graph_features,
    ]
    row = [f"{opening:.2f}"]
    for job in jobs:
        started = time.process_time()
        for configs in fresh:
            job(configs)
        row.append(f"{(time.process_time() - started) / ROUNDS / BROOD * 1e6:.0f}")
    return row


def main() -> None:
    header = ["space", "opening, s", "random", "offspring", "mutants", "encoding", "graph features"]
    print(markdown.table(header, [[name, *costs(build)] for name, build in spaces()]))


if __name__ == "__main__":
    main()
