"""A table as a space: its rows are the candidates, and nothing else is."""

import functools
import json
import random
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from evaluators.errors import InputError, did_you_mean
from evaluators.tables.columns import canonical
from evo.spaces.builtin import NAMES, family_class
from evo.spaces.builtin.family import Family
from evo.spaces.genes import Choice, Gene, Genome
from evo.spaces.genes.geneset import ARCH, Config, GeneSet
from evo.spaces.genes.kinds import shown, token
from evo.spaces.settings import MAX_CHOICES, MAX_GENES, SpaceSettings, check_near
from evo.spaces.space import Placer, Space

SEARCHED_ROWS = 2048
"""A longer table is searched in a random sample of this many rows, new for each round."""
_APART = 2.0
"""This is the distance of two unordered alleles, as when they are one-hot."""


class RowMap:
    """This says where rows lie among the genes.

    A row's place is worked out when it is first searched.
    """

    def __init__(
        self, genes: Sequence[Gene], rows: np.ndarray, genome_at: Callable[[int], Genome]
    ) -> None:
        self._genes, self._rows, self._genome_at = genes, rows, genome_at
        self._points = np.zeros((len(rows), len(genes)), np.float32)
        self._known = np.zeros(len(rows), bool)

    def point(self, genome: Genome) -> list[float]:
        """Return coordinates whose differences, capped at `_APART`, sum to the genes' distance."""
        return [
            -1.0 if allele is None else gene.scaled(allele) if gene.ordered else _APART * allele
            for gene, allele in zip(self._genes, genome, strict=True)
        ]

    def window(self, rng: random.Random) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows to search, ordered to break ties at random, and their points."""
        generator = np.random.default_rng(rng.getrandbits(64))
        picks = generator.choice(len(self._rows), min(len(self._rows), SEARCHED_ROWS), False)
        for pick in picks[~self._known[picks]].tolist():
            self._points[pick] = self.point(self._genome_at(int(self._rows[pick])))
            self._known[pick] = True
        return self._rows[picks], np.ascontiguousarray(self._points[picks].T)

    def search(self, is_free: Callable[[int], bool], rng: random.Random) -> "NearestRows":
        return NearestRows(self, is_free, rng)


class NearestRows:
    """This finds the nearest free rows during one round of breeding, and gives no row twice."""

    def __init__(self, rows: RowMap, is_free: Callable[[int], bool], rng: random.Random) -> None:
        self._map, self._is_free, self._rng = rows, is_free, rng
        self._spent: list[int] = []

    @functools.cached_property
    def _window(self) -> tuple[np.ndarray, np.ndarray]:
        return self._map.window(self._rng)

    def nearest(self, genome: Genome) -> int | None:
        rows, points = self._window
        gaps = points - np.array(self._map.point(genome), np.float32)[:, None]
        distances = np.minimum(np.abs(gaps, out=gaps), _APART, out=gaps).sum(axis=0)
        distances[self._spent] = np.inf
        while len(self._spent) < len(rows):
            pick = int(distances.argmin())
            distances[pick] = np.inf
            self._spent.append(pick)
            if self._is_free(row := int(rows[pick])):
                return row
        return None


_CHECKED_AT_ONCE = 2**15
"""This many architectures are made canonical on opening. Any other is checked when first used."""
_LANDMARKS = 4096
"""In a longer table a miss moves to one of this many rows, since each must first be parsed."""
_REDRAWS = 8
"""After this many architectures in a row miss the table, one is moved to the nearest row."""


class TableSpace(Space):
    """Every row is its own candidate, since twins were trained apart: identities are keys."""

    def __init__(
        self,
        family: Family[Any] | None,
        archs: Sequence[str] | None,
        genes: Mapping[str, Sequence[Any]],
        allowed: np.ndarray | None,
    ) -> None:
        coded = {name: _coded(name, column) for name, column in genes.items()}
        blank = [name for name, (_, alleles) in coded.items() if None in alleles]
        super().__init__(family, GeneSet({name: coded[name][0] for name in coded}, {}, blank))
        self._texts = None if archs is None else ["".join(text.split()) for text in archs]
        self._stride = len(archs or ()) // _CHECKED_AT_ONCE + 1
        self._alleles = [coded[name][1] for name in self._own.names]
        columns: list[Sequence[Any]] = [*self._alleles]
        if self._texts is not None:
            for row in range(0, len(self._texts), self._stride):
                self._texts[row] = str(self._parsed(row))
            columns.insert(0, self._texts)
        self._rows = _indexed(columns)
        self._allowed = np.ones(len(self._rows), bool) if allowed is None else allowed
        self._choices = np.flatnonzero(self._allowed)
        if not len(self._choices):
            raise InputError("No row of the table meets the constraints. Loosen them.")
        self._keys: dict[int, str] = {}
        spacing = 1 if self._stride == 1 else len(self._choices) // _LANDMARKS + 1
        self._map = RowMap(self.genes, self._choices[::spacing], self._genome_at)

    def _parsed(self, row: int) -> Any:
        assert self._archs is not None and self._texts is not None
        try:
            return self._archs.family.parse(self._texts[row])
        except InputError as problem:
            raise InputError(f"Row {row + 1} of the table: {problem}") from None

    def _own_at(self, row: int) -> Genome:
        return [alleles[row] for alleles in self._alleles]

    def _genome_at(self, row: int) -> Genome:
        arch = [] if self._archs is None else self._archs.family.genome(self._parsed(row))
        return arch + self._own_at(row)

    def _key_at(self, row: int) -> str:
        if row not in self._keys:
            self._keys[row] = self.key(self.config(row))
        return self._keys[row]

    def config(self, row: int) -> Config:
        if self._texts is None:
            return self._config(None, self._own_at(row))
        if row not in self._keys and row % self._stride:
            self._parsed(row)
        return self._config(self._texts[row], self._own_at(row))

    def row(self, key: str) -> int:
        """Return the row of a key, or raise KeyError."""
        if not self._own.names:
            return self._rows[key,]
        config = json.loads(key)
        try:
            own = self._own.genome(config)
        except InputError:
            raise KeyError(key) from None
        return self._rows[(*own,) if self._archs is None else (config[ARCH], *own)]

    def _find(self, arch: Any, own: Genome) -> int | None:
        if self._archs is None:
            return self._rows.get(tuple(own))
        rows = (self._rows.get((text, *own)) for text in self._archs.family.spellings(arch))
        return next((row for row in rows if row is not None), None)

    def identity(self, config: Config, key: str | None = None) -> str:
        return key or self.key(config)

    def validate(self, config: Mapping[str, Any] | str) -> Config:
        typed = super().validate(config)
        arch = None if self._archs is None else self._archs.family.parse(typed[ARCH])
        row = self._find(arch, self._own.genome(typed))
        if row is None:
            raise InputError(f"the table has no row for the candidate {self.key(typed)}.")
        if not self._allowed[row]:
            raise InputError(f"the candidate {self.key(typed)} breaks a constraint.")
        return self.config(row)

    def complete(self, config: Mapping[str, Any] | str, rng: random.Random) -> Config:
        """Return the row that is just this, or else a random one that has these values."""
        with suppress(InputError):
            return self.validate(config)
        arch, genes = self._split(config)
        rows = self._choices.tolist()
        if self._archs is not None and self._texts is not None and arch is not None:
            spellings = set(self._archs.family.spellings(self._archs.family.read(arch)))
            rows = [row for row in rows if self._texts[row] in spellings]
        for name, value in genes.items():
            allele = self._own.typed_allele(name, value)
            column = self._alleles[self._own.names.index(name)]
            rows = [row for row in rows if column[row] == allele]
        if not rows:
            why = "" if self._allowed.all() else ", or each such row breaks a constraint"
            raise InputError(f"the table has no row for the candidate {shown(config)}{why}.")
        return self.config(rng.choice(rows))

    def sample(self, rng: random.Random) -> Config:
        return self.config(int(self._choices[rng.randrange(len(self._choices))]))

    def configs(self) -> Iterator[Config]:
        return map(self.config, self._choices.tolist())

    def untaken(self, taken: Container[str], rng: random.Random) -> Iterator[Config]:
        order = np.random.default_rng(rng.getrandbits(64)).permutation(self._choices).tolist()
        return (self.config(row) for row in order if self._key_at(row) not in taken)

    def placer(self, taken: Container[str], rng: random.Random) -> Placer:
        split = len(self._arch_genes)
        # Genes alone are never redrawn: their tables are often a sparse sample of real numbers.
        redraws = _REDRAWS if self._archs else 0
        search = self._map.search(lambda row: self._key_at(row) not in taken, rng)
        missed = 0

        def place(genome: Genome) -> Config | None:
            nonlocal missed
            arch = None
            if self._archs and (arch := self._archs.family.complete(genome[:split], rng)) is None:
                return None
            row = self._find(arch, genome[split:])
            if row is None or not self._allowed[row]:
                missed += 1
                row = search.nearest(genome) if missed > redraws else None
            if row is None:
                return None
            if self._key_at(row) not in taken:
                missed = 0
            return self.config(row)

        return place


def _coded(name: str, column: Sequence[Any]) -> tuple[Choice, list[int | None]]:
    """Return a column's gene, and each row's allele."""
    # Numbers and text are their own tokens, which saves seconds on a long table.
    simple = set(map(type, column)) <= {int, float, str, type(None)}
    tokens = column if simple else [None if value is None else token(value) for value in column]
    distinct = dict(zip(tokens, column, strict=True))
    distinct.pop(None, None)
    if not distinct:
        raise InputError(f"The table's column gene:{name} is empty. Fill it or remove it.")
    gene = Choice(list(distinct.values()))
    if not gene.ordered and len(gene.values) > MAX_CHOICES:
        text = next(value for value in gene.values if type(value) not in (int, float))
        raise InputError(
            f"The table's column gene:{name} has {len(gene.values):,} values, and not all are "
            f"numbers ({shown(text)}). The limit for such a gene is {MAX_CHOICES:,}."
        )
    return gene, list(map(gene.indices.get, tokens))


def _indexed(columns: Sequence[Sequence[Any]]) -> dict[tuple[Any, ...], int]:
    rows = dict(zip(zip(*columns, strict=True), range(len(columns[0])), strict=True))
    if len(rows) < len(columns[0]):
        for row, cells in enumerate(zip(*columns, strict=True)):
            if rows[cells] != row:
                raise InputError(
                    f"Rows {row + 1} and {rows[cells] + 1} of the table are the same candidate. "
                    "Keep one, or their mean."
                )
    return rows


def _check_belief(name: str, near: Any, genes: Mapping[str, Sequence[Any]]) -> None:
    if (column := canonical(name)) not in genes:
        raise InputError(f"The table has no column gene:{name}.{did_you_mean(column, genes)}")
    try:
        check_near(_coded(name, genes[column])[0], near)
    except InputError as problem:
        raise InputError(f"space.genes.{name}: {problem}") from None


def table_space(
    settings: SpaceSettings | None,
    archs: Sequence[str] | None,
    genes: Mapping[str, Sequence[Any]],
    allowed: np.ndarray | None = None,
) -> TableSpace:
    """Build the space of a table's rows. `allowed` marks those that meet the constraints."""
    name = None if settings is None else settings.name
    if settings is not None:
        defined = [name for name, gene in settings.genes.items() if not gene.is_only_a_belief]
        if extra := [*settings.options, *defined, *["valid"] * bool(settings.valid)]:
            raise InputError(
                f"A table is its own space: remove {extra[0]!r} from [space]."
                + " Only its near may stay." * (extra[0] in settings.belief)
            )
        for believed, gene in settings.genes.items():
            _check_belief(believed, gene.near, genes)
    if archs is not None and name is None:
        raise InputError(
            f"The table has an arch column: set [space] name to its notation ({', '.join(NAMES)})."
        )
    if archs is None and name is not None:
        raise InputError(f"The table has no arch column for the space {name}. Remove [space].")
    if archs is None and not genes:
        raise InputError("The table needs an arch column or gene: columns.")
    if archs is not None and ARCH in genes:
        raise InputError(f"The table has both {ARCH} and gene:{ARCH}. Rename the gene.")
    if len(genes) > MAX_GENES:
        raise InputError(f"A table may have {MAX_GENES:,} gene: columns, not {len(genes):,}.")
    return TableSpace(None if name is None else family_class(name).widest(), archs, genes, allowed)
