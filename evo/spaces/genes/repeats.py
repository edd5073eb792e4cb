"""Genes that `repeat`: a config holds a list, and a genome a gene for each of its items."""

import random
from collections.abc import Mapping
from typing import Any

from evaluators.errors import InputError, did_you_mean
from evo.spaces.genes.geneset import Condition, Config, GeneSet
from evo.spaces.genes.kinds import Choice, Gene, Genome, Interval
from evo.spaces.genes.values import plain, shown

MAX_REPEATS = 100

_PRESENT = Choice([0])
"""Stands under the list's own name, to tell an empty list from an inactive one."""
_IS_PRESENT = Condition(_PRESENT.values)


def item_name(name: str, index: int) -> str:
    return f"{name}[{index}]"


class RepeatingGeneSet(GeneSet):
    """`repeats` gives each list's length, or the gene that does.

    A list's `when` may name another list of the same length. It then holds item by item, and an
    inactive item is None.
    """

    def __init__(
        self,
        genes: Mapping[str, Gene],
        conditions: Mapping[str, Mapping[str, Condition]],
        repeats: Mapping[str, str | int],
    ) -> None:
        self._repeats, self._itemwise = repeats, set[str]()
        flat, tests = dict(genes), {name: dict(conditions[name]) for name in genes}
        for name in genes:
            lists = [parent for parent in conditions[name] if parent in repeats]
            for parent in lists:
                if repeats[parent] != repeats.get(name):
                    raise InputError(
                        f"gene {name!r} depends on the list {parent!r}, so it must have the same "
                        "repeat, to go item by item."
                    )
            if name not in repeats:
                continue
            if lists:
                self._itemwise.add(name)
                if isinstance(gene := genes[name], Choice) and None in gene.values:
                    raise InputError(f"None marks the inactive items of {name!r}: it is no choice.")
            count, most = repeats[name], _most(name, genes, repeats)
            of_the_list = {p: c for p, c in conditions[name].items() if p not in lists}
            flat[name], tests[name] = _PRESENT, _reaching(count, 0) | of_the_list
            for index in range(most):
                if (item := item_name(name, index)) in genes:
                    raise InputError(f"{item!r} is an item of the list {name!r}. Rename that gene.")
                flat[item] = genes[name]
                tests[item] = {name: _IS_PRESENT} | _reaching(count, index + 1)
                tests[item] |= {item_name(p, index): conditions[name][p] for p in lists}
        super().__init__(flat, tests)

    def genome(self, config: Config) -> Genome:
        return super().genome(self._flat(config))

    def config(self, genome: Genome) -> Config:
        config = super().config(genome)
        for name, count in self._repeats.items():
            if name in config:
                length = config[count] if isinstance(count, str) else count
                config[name] = [config.pop(item_name(name, at), None) for at in range(length)]
        return config

    def typed_genome(self, config: Mapping[str, Any]) -> Genome:
        return super().typed_genome(self._typed(config))

    def completed_genome(self, config: Mapping[str, Any], rng: random.Random) -> Genome:
        return super().completed_genome(self._typed(config), rng)

    def _flat(self, config: Mapping[str, Any]) -> Config:
        flat = dict(config)
        for name in self._repeats.keys() & config.keys():
            flat[name] = _PRESENT.values[0]
            for index, item in enumerate(config[name]):
                if item is not None or name not in self._itemwise:
                    flat[item_name(name, index)] = item
        return flat

    def _typed(self, given: Mapping[str, Any]) -> Config:
        """A length that is left out is that of its lists."""
        config = dict(given)
        for name, count in self._repeats.items():
            if name not in config:
                continue
            config[name] = items = plain(config[name])
            if not isinstance(items, list):
                raise InputError(f"gene {name!r} repeats, so it takes a list, not {shown(items)}.")
            length = config.setdefault(count, len(items)) if isinstance(count, str) else count
            if len(items) != length:
                source = count if isinstance(count, str) else "its repeat"
                raise InputError(
                    f"gene {name!r} has {len(items)} items, but {source} is {shown(length)}."
                )
            if isinstance(count, str):
                self.typed_allele(count, length)  # before any item that is one too many
        return self._flat(config)


def _reaching(count: str | int, length: int) -> dict[str, Condition]:
    return {count: Condition(None, low=length)} if isinstance(count, str) else {}


def _most(name: str, genes: Mapping[str, Gene], repeats: Mapping[str, str | int]) -> int:
    count = repeats[name]
    if isinstance(count, int):
        lengths: list[Any] = [count]
    elif count not in genes:
        hint = did_you_mean(count, genes.keys() - {name})
        raise InputError(f"gene {name!r} repeats by {count!r}, which is not a gene.{hint}")
    elif count in repeats:
        raise InputError(f"gene {name!r} repeats by {count!r}, which is a list itself.")
    elif isinstance(gene := genes[count], Interval):
        lengths = [gene.low, gene.high]
    else:
        lengths = [gene.value(allele) for allele in gene.alleles()]
    if not all(type(n) is int and 0 <= n <= MAX_REPEATS for n in lengths) or not max(lengths):
        raise InputError(
            f"gene {name!r} repeats by {count!r}, which must be whole numbers from 0 to "
            f"{MAX_REPEATS}, and not only 0."
        )
    return int(max(lengths))
