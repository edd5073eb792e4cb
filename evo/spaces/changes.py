"""How a space may change on a resume, and what then becomes of its earlier candidates."""

import itertools
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from evaluators.errors import InputError
from evo.spaces.builtin import family_class
from evo.spaces.genes import Choice, Gene, Interval, Real
from evo.spaces.genes.geneset import ARCH, Condition, Config, GeneSet
from evo.spaces.genes.kinds import as_json, shown, token
from evo.spaces.settings import GeneSettings, SpaceSettings


class _Change(NamedTuple):
    text: str
    is_a_conflict: bool = True
    """A resume cannot take it, as it would not know what the earlier results stand for."""


def narrowings(old: SpaceSettings, new: SpaceSettings) -> list[str]:
    """Describe each change that would put an old candidate outside the space, or rename it."""
    return [change.text for change in _changes(old, new)]


def conflicts(old: SpaceSettings, new: SpaceSettings) -> list[str]:
    """Describe each change that a resume must refuse."""
    return [change.text for change in _changes(old, new) if change.is_a_conflict]


class SpaceChange:
    """This carries candidates over from the old space to a new one that has no `conflicts`."""

    def __init__(self, old: SpaceSettings, new: SpaceSettings) -> None:
        self._old, self._new = old, new
        self.is_any = _extent(old) != _extent(new) and not _is_a_tables(old, new)
        self.is_a_loss = self.is_any and bool(narrowings(old, new))
        """This says whether a candidate of the old space may gain a gene, or be left outside."""

    def carried_over(self, config: Config) -> tuple[Config, str | None]:
        """Return the config with the added genes, and why it is outside the space if it is."""
        new, config = self._new, dict(config)
        for name in self._genes.names:
            gene = new.genes.get(name)
            is_added = gene and gene.has_was and name not in self._old.genes and name not in config
            if gene and is_added and _is_active(gene, config):
                config[name] = _earlier_value(gene, config)
        own = {name: v for name, v in config.items() if name != ARCH or not new.notation}
        try:
            typed = self._genes.config(self._genes.typed_genome(own))
        except InputError as problem:
            return config, f"it is outside the space: {str(problem).removesuffix('.')}"
        if inactive := sorted(own.keys() - typed.keys()):
            return config, f"it is outside the space: it has {inactive[0]!r}, which is inactive"
        return config | typed, None

    @cached_property
    def _genes(self) -> GeneSet:
        return self._new.gene_set()


def _extent(space: SpaceSettings) -> object:
    genes = {n: gene.model_dump(exclude={"near", "was"}) for n, gene in space.genes.items()}
    return as_json([genes, space.options])


def _is_a_tables(old: SpaceSettings, new: SpaceSettings) -> bool:
    return any(gene.is_only_a_belief for gene in (*old.genes.values(), *new.genes.values()))


def _is_active(gene: GeneSettings, config: Config) -> bool:
    """A condition on a list holds item by item, which the gene set sees to."""
    return all(
        parent in config
        and (condition.holds_for(config[parent]) or (gene.repeat and type(config[parent]) is list))
        for parent, condition in gene.conditions().items()
    )


def _earlier_value(gene: GeneSettings, config: Config) -> Any:
    if gene.repeat is None or isinstance(gene.was, list):
        return gene.was
    return [gene.was] * (
        gene.repeat if isinstance(gene.repeat, int) else config.get(gene.repeat, 0)
    )


def _changes(old: SpaceSettings, new: SpaceSettings) -> Iterator[_Change]:
    if old.name != new.name:
        yield _Change(f"the space was {old.name or 'unnamed'} and is now {new.name or 'unnamed'}")
        return
    if _is_a_tables(old, new):
        return
    if new.notation is not None:
        family = family_class(new.notation)
        yield from map(_Change, family(**new.options).narrowings(family(**old.options)))
    moot = _dormant(old, old, new)
    for name, before in old.genes.items():
        lead, after = f"the gene {name!r}", new.genes.get(name)
        if after is None:
            remedy = "" if name in moot else ". To fix it, give it a single choice"
            yield _Change(f"{lead} was removed{remedy}", name not in moot)
            continue
        if loss := _loss(before.gene(), after.gene()):
            yield loss._replace(text=f"{lead} {loss.text}")
        if before.repeat != after.repeat:
            yield _Change(f"the `repeat` of {lead} changed")
        elif _activity(before, old, new) != _activity(after, old, new):
            yield _Change(f"the `when` of {lead} changed for earlier candidates")
        if before.has_was and after.has_was and token(before.was) != token(after.was):
            yield _Change(f"earlier candidates have {shown(before.was)} as the `was` of {lead}")
    dormant = _dormant(new, old, new)
    for name, gene in new.genes.items():
        if name not in old.genes and name not in dormant:
            remedy = "" if gene.has_was else ". Give the value that they had as its `was`"
            lack = f"the gene {name!r} is new, and earlier candidates lack it{remedy}"
            yield _Change(lack, not gene.has_was)


def _loss(old: Gene, new: Gene) -> _Change | None:
    if isinstance(old, Interval) and isinstance(new, Interval):
        if type(old.low) is not type(new.low):
            return _Change("changed between integers and floats")
        if new.low > old.low or new.high < old.high:
            ranges = f"{old.low}..{old.high} to {new.low}..{new.high}"
            return _Change(f"was narrowed from {ranges}", False)
        # Both are evenly spaced, so two neighbours and the far end speak for all.
        telling = [*itertools.islice(old.alleles(), 2), old.high]
        lost_floats = isinstance(old, Real) and not old.fixed and not isinstance(new, Real)
        if lost_floats or not all(_keeps(new, value) for value in telling):
            return _Change("has a step that leaves out earlier values", False)
        return None
    if not isinstance(old, Choice):
        assert isinstance(new, Choice)
        return _Change("changed from low and high to choices", _respells(old, new.values))
    lost = [value for value in old.values if not _keeps(new, value)]
    return _Change(f"lost the choices {shown(lost)}", _respells(new, lost)) if lost else None


def _respells(gene: Gene, values: list[Any]) -> bool:
    """Say whether the gene takes 1 for 1.0, or the reverse. They may not train the same."""
    return any(_has(gene, value) and not _keeps(gene, value) for value in values)


def _keeps(gene: Gene, value: object) -> bool:
    """Say whether the gene has the value in the same spelling, as 1 and 1.0 give different keys."""
    return _has(gene, value) and as_json(gene.value(gene.allele(value))) == as_json(value)


def _has(gene: Gene, value: object) -> bool:
    try:
        gene.allele(value)
    except InputError:
        return False
    return True


def _dormant(space: SpaceSettings, old: SpaceSettings, new: SpaceSettings) -> set[str]:
    """Return the genes that only `space` has, and that no candidate of both would have active."""
    dormant: set[str] = set()
    for name in space.gene_set().names:
        if name in space.genes and not (name in old.genes and name in new.genes):
            passing = _activity(space.genes[name], old, new)
            if any(parent in dormant or passing[parent] == frozenset() for parent in passing):
                dormant.add(name)
    return dormant


def _activity(gene: GeneSettings, old: SpaceSettings, new: SpaceSettings) -> dict[str, Hashable]:
    """Return, for each parent, which of the values that both spaces have activate the gene.

    That is None for a parent that only one of them has.
    """
    return {
        parent: _passing(condition, old.genes[parent].gene(), new.genes[parent].gene())
        if parent in old.genes and parent in new.genes
        else None
        for parent, condition in gene.conditions().items()
    }


def _passing(condition: Condition, old: Gene, new: Gene) -> Hashable:
    listed = [gene.values for gene in (old, new) if isinstance(gene, Choice)]
    if values := next(iter(listed), condition.values):
        shared = (value for value in values if _has(old, value) and _has(new, value))
        return frozenset(map(token, filter(condition.holds_for, shared)))
    assert isinstance(old, Interval) and isinstance(new, Interval)
    return old.within(max(condition.low, new.low), min(condition.high, new.high)) or frozenset()
