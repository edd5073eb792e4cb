"""A space that is learnt from the trials of an evaluator that names its own genes.

A trial says which genes it asked for, but not why. So each gene's `when` is inferred: the simplest
condition on one earlier gene that explains every trial so far. A wrong one costs little, as the
trial draws what it lacks and ignores what it does not need, and then corrects it.
"""

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import ValidationError

from evaluators.errors import InputError
from evaluators.job import Suggestions
from evo.spaces.genes import Gene, Genome
from evo.spaces.genes.geneset import Config, GeneSet, Reader
from evo.spaces.genes.kinds import as_json, is_number, plain, shown, token
from evo.spaces.settings import SpaceSettings
from evo.spaces.space import Space

Table = dict[str, Any]
"""This is a gene as `[space.genes]` would give it."""
Rule = dict[str, Any]
"""A rule is a gene's `when`."""

_MOST_LISTED = 32
"""A condition on a range of so few integers may pick any of them."""


@dataclass(frozen=True)
class SuggestedGenes:
    genes: dict[str, Table] = field(default_factory=dict)
    """The genes are in the order in which trials first asked for them."""
    rules: dict[str, Rule] = field(default_factory=dict)
    free: list[str] = field(default_factory=list)
    """These genes are always proposed, as they follow no rule or are asked for in training."""

    def after(self, suggestions: Suggestions, earlier: Callable[[], Iterable[Config]]) -> Self:
        """Return the genes after a trial's suggestions.

        `earlier` gives the configs that have results.
        """
        genes = self.genes | {
            name: _merged(self.genes.get(name, gene), gene)
            for name, gene in suggestions.genes.items()
        }
        free = list(dict.fromkeys([*self.free, *suggestions.late]))
        shown_whole = [] if suggestions.stage == "failed" else [suggestions.config]
        if (genes, free) == (self.genes, self.free) and all(map(self._foresees, shown_whole)):
            return self
        trials, names, rules = [*earlier(), *shown_whole], list(genes), {}
        for place, name in enumerate(names):
            parents = {parent: genes[parent] for parent in names[:place]}
            rule = {} if name in free else _rule_for(name, parents, trials)
            if rule is None:
                free.append(name)
            elif rule:
                rules[name] = rule
        return type(self)(genes, rules, free)

    def space(self) -> Space:
        """Build the space of these genes, or raise InputError if it is past the limits of one."""
        tables = {
            name: gene | {"when": self.rules.get(name, {})} for name, gene in self.genes.items()
        }
        try:
            genes = SpaceSettings.model_validate({"genes": tables}).genes
        except ValidationError as error:
            problem = error.errors()[0]
            where, why = problem["loc"][1:2], problem["msg"].removeprefix("Value error, ")
            raise InputError("".join([*(f"the gene {name!r}: " for name in where), why])) from None
        conditions = {name: gene.conditions() for name, gene in genes.items()}
        own = _LenientGenes(
            {name: gene.gene() for name, gene in genes.items()}, conditions, self.free
        )
        return _GrowingSpace(None, own)

    def _foresees(self, config: Config) -> bool:
        ruled = (name for name in self.genes if name not in self.free)
        return all(_holds(self.rules.get(name, {}), config) == (name in config) for name in ruled)


class _LenientGenes(GeneSet):
    def genome(self, config: Config, otherwise: Reader | None = None) -> Genome:
        """A value that its gene does not have, as after an edit of the objective, is left out."""
        return [_allele(gene, config, n) for n, gene in zip(self.names, self.genes, strict=True)]


class _GrowingSpace(Space):
    def key(self, config: Config) -> str:
        return as_json(config)

    def complete(self, config: Mapping[str, Any] | str, rng: random.Random) -> Config:
        """Take a config as it is, since only its trial can tell which genes it has."""
        if not isinstance(config, Mapping):
            raise InputError(f"a candidate is a table of its genes' values, not {shown(config)}.")
        return dict(plain(config))


def _allele(gene: Gene, config: Config, name: str) -> Any:
    if name in config:
        with suppress(InputError):
            return gene.allele(config[name])
    return None


def _merged(old: Table, new: Table) -> Table:
    """Bounds may depend on other genes, so the gene spans all that it has been asked with."""
    if old == new or ("choices" in old) != ("choices" in new):
        return new
    if "choices" in old:
        return {"choices": list({token(c): c for c in old["choices"] + new["choices"]}.values())}
    kind = int if isinstance(old["low"] + new["low"], int) else float
    low, high = kind(min(old["low"], new["low"])), kind(max(old["high"], new["high"]))
    step = old["step"] if old["step"] == new["step"] else None
    if step and abs(math.remainder(old["low"] - new["low"], step)) > 1e-9 * step:
        step = None
    return {"low": low, "high": high, "step": step, "log": old["log"] and new["log"]}


def _holds(rule: Rule, config: Config) -> bool:
    for parent, wanted in rule.items():
        if parent not in config:
            return False
        value = config[parent]
        if isinstance(wanted, list):
            return token(value) in map(token, wanted)
        return is_number(value) and bool(wanted["min"] <= value <= wanted["max"])
    return True


def _rule_for(name: str, parents: dict[str, Table], trials: Sequence[Config]) -> Rule | None:
    """Infer a gene's `when`.

    It is empty if all trials had the gene, and None if no parent explains it.
    """
    having = [trial for trial in trials if name in trial]
    lacking = [trial for trial in trials if name not in trial]
    if not (having and lacking):
        return {}
    # One with many values may tell a few trials apart by chance. Of equals, the later is nested.
    latest_first = list(reversed(parents))
    for parent in sorted(latest_first, key=lambda parent: _count(parents[parent])):
        without = [trial[parent] for trial in lacking if parent in trial]
        if without and all(parent in trial for trial in having):
            wanted = _telling_apart(parents[parent], [trial[parent] for trial in having], without)
            if wanted:
                return {parent: wanted}
    return None


def _telling_apart(gene: Table, having: list[Any], lacking: list[Any]) -> list[Any] | Table | None:
    """A choice that has not been tried counts as having it, and a bound lies half way."""
    if "choices" in gene:
        values = gene["choices"]
    elif not all(is_number(v) and gene["low"] <= v <= gene["high"] for v in having + lacking):
        return None
    elif bounds := _bounds_apart(gene, min(having), max(having), lacking):
        return bounds
    elif isinstance(gene["low"], int) and _count(gene) <= _MOST_LISTED:
        values = range(gene["low"], gene["high"] + 1, gene["step"] or 1)
    else:
        return None
    refused = set(map(token, lacking))
    left = {token(value): value for value in values if token(value) not in refused}
    return list(left.values()) if all(token(value) in left for value in having) else None


def _bounds_apart(gene: Table, least: float, most: float, lacking: list[float]) -> Table | None:
    if any(least <= value <= most for value in lacking):
        return None
    below = max((value for value in lacking if value < least), default=None)
    above = min((value for value in lacking if value > most), default=None)
    return {
        "min": gene["low"] if below is None else (below + least) / 2,
        "max": gene["high"] if above is None else (above + most) / 2,
    }


def _count(gene: Table) -> float:
    if "choices" in gene:
        return len(gene["choices"])
    step = gene["step"] or isinstance(gene["low"], int)
    return float((gene["high"] - gene["low"]) / step + 1) if step else math.inf
