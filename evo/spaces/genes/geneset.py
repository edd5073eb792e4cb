"""Sets of named genes, which may be conditional (`when`) or lists (`repeat`)."""

import graphlib
import math
import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evaluators.errors import InputError, did_you_mean
from evo.spaces.genes.kinds import (
    Choice,
    Gene,
    Genome,
    Interval,
    Real,
    is_number,
    plain,
    shown,
    token,
)

ARCH = "arch"
"""This says where a config holds the notation of a built-in space's architecture."""

Config = dict[str, Any]
Reader = Callable[[Gene, Any], Any]
"""A reader gives an allele, or None, for a value that the gene may not have."""

_DRAWS = 1000


@dataclass(frozen=True)
class Condition:
    """A condition holds if another gene has one of `values` or, without those, is in bounds."""

    values: Sequence[Any] | None
    low: float = -math.inf
    high: float = math.inf

    def test_for(self, parent: Gene) -> Callable[[Any], bool]:
        """Return a test of the parent's allele, or raise InputError if no allele could pass it."""
        if self.values is not None:
            if isinstance(parent, Real):
                raise InputError("a float is never exactly a listed value. Use min and max.")
            return frozenset(map(parent.allele, self.values)).__contains__
        if isinstance(parent, Interval):
            if parent.within(self.low, self.high):
                return self.spans
        elif passing := [allele for allele in parent.alleles() if self.spans(parent.value(allele))]:
            return frozenset(passing).__contains__
        raise InputError(f"it never has a number from {self.low} to {self.high}.")

    def draw(self, parent: Gene, rng: random.Random) -> Any:
        """Draw an allele of the parent that passes."""
        if self.values is not None:
            return parent.allele(rng.choice(self.values))
        if not isinstance(parent, Interval):
            return rng.choice(list(filter(self.test_for(parent), parent.alleles())))
        span = parent.within(self.low, self.high)
        assert span is not None
        return min(max(parent.at(rng.uniform(*map(parent.scaled, span))), span[0]), span[1])

    def holds_for(self, value: Any) -> bool:
        if self.values is None:
            return self.spans(value)
        return token(value) in map(token, self.values)

    def spans(self, value: Any) -> bool:
        return is_number(value) and self.low <= value <= self.high


class GeneSet:
    """Parents come before the genes that depend on them; the order of the file has no effect.

    A gene is optional if it has conditions, or if it is among those that a table leaves `blank`.
    """

    def __init__(
        self,
        genes: Mapping[str, Gene],
        conditions: Mapping[str, Mapping[str, Condition]],
        blank: Collection[str] = (),
    ) -> None:
        self.names = _parents_first({name: conditions.get(name, {}) for name in genes})
        self.genes = [genes[name] for name in self.names]
        self.optional = [bool(conditions.get(name)) or name in blank for name in self.names]
        self._places = {name: place for place, name in enumerate(self.names)}
        self._conditions = conditions
        self._tests = [self._tests_of(name, conditions.get(name, {})) for name in self.names]

    def _tests_of(
        self, name: str, conditions: Mapping[str, Condition]
    ) -> list[tuple[int, Callable[[Any], bool]]]:
        tests = []
        for parent, condition in conditions.items():
            place = self._places[parent]
            try:
                tests.append((place, condition.test_for(self.genes[place])))
            except InputError as problem:
                raise InputError(f"gene {name!r} depends on {parent!r}, but {problem}") from None
        return tests

    def _is_active(self, place: int, genome: Genome) -> bool:
        for parent, passes in self._tests[place]:
            if genome[parent] is None or not passes(genome[parent]):
                return False
        return True

    def genome(self, config: Config, otherwise: Reader | None = None) -> Genome:
        """Return a config's genome. If it is outside the space, `otherwise` reads its values."""
        genes = zip(self.names, self.genes, strict=True)
        try:
            return [gene.allele(config[name]) if name in config else None for name, gene in genes]
        except InputError:
            if otherwise is None:
                raise
        genes = zip(self.names, self.genes, strict=True)
        return [otherwise(gene, config[name]) if name in config else None for name, gene in genes]

    def config(self, genome: Genome) -> Config:
        return {
            name: gene.value(allele)
            for name, gene, allele in zip(self.names, self.genes, genome, strict=True)
            if allele is not None
        }

    def settled(self, genome: Genome, rng: random.Random) -> Genome:
        """Clear the genes that became inactive, and draw those that became active."""
        settled: Genome = []
        for place, (gene, allele) in enumerate(zip(self.genes, genome, strict=True)):
            if not self._is_active(place, settled):
                settled.append(None)
            else:
                settled.append(gene.at(rng.random()) if allele is None else allele)
        return settled

    def typed_genome(self, config: Mapping[str, Any]) -> Genome:
        """Return the genome of a config that a user wrote.

        What it says of inactive genes is dropped.
        """
        self._check_names(config)
        genome: Genome = []
        for place, name in enumerate(self.names):
            left_blank = self.optional[place] and not self._tests[place] and name not in config
            if left_blank or not self._is_active(place, genome):
                genome.append(None)
            elif name not in config:
                raise InputError(f"the candidate has no value for the gene {name!r}.")
            else:
                genome.append(self.typed_allele(name, config[name]))
        return genome

    def typed_allele(self, name: str, value: Any) -> Any:
        self._check_names([name])
        try:
            return self.genes[self._places[name]].allele(plain(value))
        except InputError as problem:
            raise InputError(f"gene {name!r}: {problem}") from None

    def completed_genome(self, config: Mapping[str, Any], rng: random.Random) -> Genome:
        """Return a partial config's genome, drawing the rest to keep its genes active."""
        self._check_names(config)
        needs = self._needs(config)
        genome: Genome = []
        for place, (name, gene) in enumerate(zip(self.names, self.genes, strict=True)):
            if not self._is_active(place, genome):
                genome.append(None)
            elif name in config:
                genome.append(self.typed_allele(name, config[name]))
            elif name in needs:
                genome.append(_drawn_to_pass(name, gene, needs[name], rng))
            else:
                genome.append(gene.at(rng.random()))
        return genome

    def _needs(self, given: Collection[str]) -> dict[str, list[Condition]]:
        """Return what each gene must pass for the given ones to be active."""
        needs: dict[str, list[Condition]] = {}
        for name in reversed(self.names):
            if name in given or name in needs:
                for parent, condition in self._conditions.get(name, {}).items():
                    needs.setdefault(parent, []).append(condition)
        return needs

    def _check_names(self, names: Collection[str]) -> None:
        for name in names:
            if name not in self._places:
                raise InputError(
                    f"{shown(name)} is not a gene.{did_you_mean(str(name), self.names)}"
                )

    def genomes(self) -> Iterator[Genome]:
        """Yield each genome once, like an odometer whose inactive wheels have one position."""
        genome: Genome = []
        wheels: list[Iterator[Any]] = []
        while True:
            for place in range(len(genome), len(self.genes)):
                active = self._is_active(place, genome)
                wheels.append(self.genes[place].alleles() if active else iter(()))
                genome.append(next(wheels[-1], None))
            yield list(genome)
            while wheels and (allele := next(wheels[-1], None)) is None:
                del wheels[-1], genome[-1]
            if not wheels:
                return
            genome[-1] = allele


def _drawn_to_pass(name: str, gene: Gene, conditions: list[Condition], rng: random.Random) -> Any:
    tests = [condition.test_for(gene) for condition in conditions]
    for _ in range(_DRAWS):
        allele = rng.choice(conditions).draw(gene, rng)
        if all(passes(allele) for passes in tests):
            return allele
    raise InputError(f"no value of {name!r} makes all the given genes active. Give it too.")


def _parents_first(parents: Mapping[str, Collection[str]]) -> list[str]:
    for name, needed in parents.items():
        for parent in needed:
            if parent not in parents:
                hint = did_you_mean(parent, (other for other in parents if other != name))
                raise InputError(f"gene {name!r} depends on {parent!r}, which is not a gene.{hint}")
    sorter = graphlib.TopologicalSorter({name: sorted(parents[name]) for name in sorted(parents)})
    try:
        return list(sorter.static_order())
    except graphlib.CycleError as cycle:
        raise InputError(
            f"the `when` conditions go round in a circle: {shown(cycle.args[1])}. Remove one."
        ) from None


MAX_REPEATS = 100

_PRESENT = Choice([0])
"""This gene stands under a list's own name, to tell an empty list from an inactive one."""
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

    def genome(self, config: Config, otherwise: Reader | None = None) -> Genome:
        return super().genome(self._flat(config), otherwise)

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
