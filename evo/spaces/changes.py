"""Which changes to a space a resumed search can take: those that keep every old candidate."""

import itertools
from collections.abc import Hashable

from evaluators.errors import InputError
from evo.spaces.builtin import family_class
from evo.spaces.genes import Choice, Gene, Interval, Real
from evo.spaces.genes.geneset import Condition
from evo.spaces.genes.kinds import as_json, shown, token
from evo.spaces.settings import GeneSettings, SpaceSettings


def narrowings(old: SpaceSettings, new: SpaceSettings) -> list[str]:
    """Describe each change that would put an old candidate outside the space, or rename it."""
    if old.name != new.name:
        return [f"the space was {old.name or 'unnamed'} and is now {new.name or 'unnamed'}"]
    if any(gene.is_only_a_belief for gene in (*old.genes.values(), *new.genes.values())):
        return []  # the space is a table's
    found = []
    if new.notation is not None:
        family = family_class(new.notation)
        found += family(**new.options).narrowings(family(**old.options))
    for name, before in old.genes.items():
        if name not in new.genes:
            found.append(f"the gene {name!r} was removed")
        elif loss := _loss(before.gene(), new.genes[name].gene()):
            found.append(f"the gene {name!r} {loss}")
        elif before.repeat != new.genes[name].repeat:
            found.append(f"the `repeat` of the gene {name!r} changed")
        elif _activity(before, old) != _activity(new.genes[name], old):
            found.append(f"the `when` of the gene {name!r} changed for earlier candidates")
    dormant = _dormant(old, new)
    added = [name for name in new.genes if name not in old.genes and name not in dormant]
    return found + [f"the gene {name!r} is new, and earlier candidates lack it" for name in added]


def _loss(old: Gene, new: Gene) -> str | None:
    if isinstance(old, Interval) and isinstance(new, Interval):
        if type(old.low) is not type(new.low):
            return "changed between integers and floats"
        if new.low > old.low or new.high < old.high:
            return f"was narrowed from {old.low}..{old.high} to {new.low}..{new.high}"
        # Both are evenly spaced, so two neighbours and the far end speak for all.
        telling = [*itertools.islice(old.alleles(), 2), old.high]
        lost_floats = isinstance(old, Real) and not old.fixed and not isinstance(new, Real)
        if lost_floats or not all(_keeps(new, value) for value in telling):
            return "has a step that leaves out earlier values"
        return None
    if not isinstance(old, Choice):
        return "changed from low and high to choices"
    lost = [value for value in old.values if not _keeps(new, value)]
    return f"lost the choices {shown(lost)}" if lost else None


def _keeps(gene: Gene, value: object) -> bool:
    """Say whether the gene has the value in the same spelling, as 1 and 1.0 give different keys."""
    return _has(gene, value) and as_json(gene.value(gene.allele(value))) == as_json(value)


def _has(gene: Gene, value: object) -> bool:
    try:
        gene.allele(value)
    except InputError:
        return False
    return True


def _dormant(old: SpaceSettings, new: SpaceSettings) -> set[str]:
    """Return the added genes that no old candidate would have active."""
    dormant: set[str] = set()
    for name in new.gene_set().names:
        if name in new.genes and name not in old.genes:
            passing = _activity(new.genes[name], old)
            if any(parent in dormant or passing[parent] == frozenset() for parent in passing):
                dormant.add(name)
    return dormant


def _activity(gene: GeneSettings, old: SpaceSettings) -> dict[str, Hashable]:
    """Return, for each parent, which of its old values activate the gene, or None if it is new."""
    return {
        parent: _passing(condition, old.genes[parent].gene()) if parent in old.genes else None
        for parent, condition in gene.conditions().items()
    }


def _passing(condition: Condition, parent: Gene) -> Hashable:
    if isinstance(parent, Choice):
        if condition.values is None:
            return frozenset(filter(condition.spans, parent.values))
        return frozenset(map(token, condition.values)).intersection(parent.indices)
    assert isinstance(parent, Interval)
    if condition.values is None:
        return parent.within(condition.low, condition.high) or frozenset()
    return frozenset(value for value in condition.values if _has(parent, value))
