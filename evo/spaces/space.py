"""A search space: a built-in family of architectures, users' genes, or both."""

import copy
import functools
import itertools
import random
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from evaluators.errors import InputError
from evaluators.settings import FROM_PYTHON, Function, name_of, resolve
from evo.spaces.builtin import family_class
from evo.spaces.builtin.family import Family
from evo.spaces.genes import Gene, Genome, Real
from evo.spaces.genes.geneset import ARCH, Config, GeneSet
from evo.spaces.genes.kinds import Encoding, as_json, shown
from evo.spaces.overlap import FURTHEST, Overlap, loose_allele, nearest_allele
from evo.spaces.settings import DistanceSettings, SpaceSettings
from fidelity.hotnn import Weights, full_distances

_CACHED = 2**15
_CACHED_NUMBERS = 2**23
"""Each cache of rows holds this many numbers, which is 64 MB."""


class _Rows:
    def __init__(self, row: Callable[[str], np.ndarray], width: int) -> None:
        self._row = functools.lru_cache(min(_CACHED, _CACHED_NUMBERS // width))(row)
        self._width = width

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([self._row(text) for text in texts]).reshape(len(texts), self._width)


class Architectures:
    def __init__(self, family: Family[Any]) -> None:
        self.family = family
        cached = functools.lru_cache(_CACHED)
        encoding = Encoding(family.genes, [False] * len(family.genes))
        self.identity = cached(lambda text: family.parse(text).identity())
        self.genome = cached(lambda text: tuple(family.genome(family.parse(text))))
        self.chain = functools.lru_cache(_CACHED // 8)(
            lambda text: family.chain(family.parse(text))
        )
        self.encode = _Rows(lambda text: encoding.rows([self.genome(text)])[0], encoding.width)
        self._features = _Rows(
            lambda text: family.layout.features(self.chain(text)), family.layout.width
        )
        self._scale = functools.lru_cache(16)(family.layout.scale)

    def features(self, texts: Sequence[str], weights: Weights) -> np.ndarray:
        rows = self._features(texts)
        rows *= self._scale(weights)
        return rows


T = TypeVar("T")

RAREST = 1000
"""At least one candidate in this many must be valid, so that drawing one stays quick."""
_PROOF = 5
_MOST_DRAWS = 50 * RAREST


class Validity:
    def __init__(self, reference: str | Function, folder: Path) -> None:
        self._name = name_of(reference).removeprefix(FROM_PYTHON)
        self._function = resolve(reference, folder=folder)

    def __call__(self, config: Config) -> bool:
        try:
            verdict = self._function(copy.deepcopy(config))
            if verdict is not None:
                return bool(verdict)
            problem = "returned None, and not True or False,"
        except Exception as error:
            problem = f"raised {type(error).__name__}: {error},"
        raise InputError(f"space.valid: {self._name} {problem} for {config!r:.400}")

    def require(self, config: Config) -> Config:
        if not self(config):
            raise InputError(f"{self._name} says that {shown(config)} is not valid.")
        return config

    def first(self, draw: Callable[[], Config]) -> Config:
        """Return the first valid one of many draws."""
        for _ in range(_MOST_DRAWS):
            if self(config := draw()):
                return config
        raise InputError(f"{self._name} accepts no candidate like {shown(config)}.")

    def among(self, items: Iterable[T], config_of: Callable[[T], Config]) -> Iterator[T]:
        """Yield the valid items, and give up after many misses, as real genes never run out."""
        misses = 0
        for item in items:
            misses = 0 if self(config_of(item)) else misses + 1
            if not misses:
                yield item
            elif misses == _MOST_DRAWS:
                return

    def refuse_if_rare(self, draw: Callable[[random.Random], Config]) -> None:
        rng, draws = random.Random(0), _PROOF * RAREST
        valid = filter(self, (draw(rng) for _ in range(draws)))
        if (found := len(list(itertools.islice(valid, _PROOF)))) < _PROOF:
            raise InputError(
                f"space.valid: {self._name} accepts {found} of {draws:,} random candidates, and a "
                f"search needs 1 in {RAREST:,}. Narrow the genes, or say more with `when`."
            )


_LISTED = 2**17
"""A space with at most this many candidates keeps a list of them, once sampling runs dry."""

Placer = Callable[[Genome], Config | None]
"""A placer turns a bred genome into a candidate, or returns None to have it drawn again."""


class Space:
    """A space is immutable but for its caches, which change no result. Threads may share it."""

    def __init__(
        self, family: Family[Any] | None, own: GeneSet, validity: Validity | None = None
    ) -> None:
        self._validity = validity
        self._archs = None if family is None else Architectures(family)
        self._own = own
        self._encoding = Encoding(own.genes, own.optional)
        self._arch_genes = [] if family is None else list(family.genes)
        self.has_graph = family is not None
        self.genes: Sequence[Gene] = [*self._arch_genes, *own.genes]
        """A genome has an allele for each of these: the architecture's genes, then the user's."""
        self.edits = 1 if family is None else family.edits

    def without(self, choices: Mapping[str, Sequence[Any]]) -> "Space":
        """Return a space that draws and breeds no candidate with these values.

        Earlier ones stay in it.
        """
        if not choices:
            return self

        def the_evaluator(config: Config) -> bool:
            lacks = any(config.get(gene) in values for gene, values in choices.items())
            return not lacks and (self._validity is None or self._validity(config))

        family = None if self._archs is None else self._archs.family
        return Space(family, self._own, Validity(the_evaluator, Path()))

    def key(self, config: Config) -> str:
        """Return the config as sorted JSON, or its notation if it is only an architecture."""
        return as_json(config) if self._own.names else str(config[ARCH])

    def identity(self, config: Config, key: str | None = None) -> str:
        """Return a text that is equal for configs that train the same network with the same genes.

        It is often the config's `key`, which a caller who has that can give to save time.
        """
        if self._archs is None:
            return key or self.key(config)
        return self.key(config | {ARCH: self._archs.identity(config[ARCH])})

    def validate(self, config: Mapping[str, Any] | str) -> Config:
        """Check a candidate as a user typed it, and make it canonical.

        A bare notation is its `arch`.
        """
        arch, genes = self._split(config)
        if self._archs is not None:
            if arch is None:
                raise InputError(
                    f"the candidate {shown(config)} needs its architecture, as {ARCH!r}."
                )
            arch = self._archs.family.read(arch)
        typed = self._config(arch, self._own.typed_genome(genes))
        return self._validity.require(typed) if self._validity else typed

    def complete(self, config: Mapping[str, Any] | str, rng: random.Random) -> Config:
        """Validate a candidate that may give only some genes, and draw the rest."""
        draw = functools.partial(self._completed, config, rng)
        return self._validity.first(draw) if self._validity else draw()

    def _completed(self, config: Mapping[str, Any] | str, rng: random.Random) -> Config:
        arch, genes = self._split(config)
        if self._archs is not None:
            family = self._archs.family
            arch = family.sample(rng) if arch is None else family.read(arch, rng)
        return self._config(arch, self._own.completed_genome(genes, rng))

    def _split(self, config: Mapping[str, Any] | str) -> tuple[object, Mapping[str, Any]]:
        """Split a typed candidate into its architecture, if it gives one, and its other genes."""
        if isinstance(config, str) and self._archs is not None:
            return config, {}
        if not isinstance(config, Mapping):
            raise InputError(f"a candidate is a table of its genes' values, not {shown(config)}.")
        if self._archs is None:
            return None, config
        return config.get(ARCH), {name: value for name, value in config.items() if name != ARCH}

    def sample(self, rng: random.Random) -> Config:
        return (
            self._validity.first(lambda: self._drawn(rng)) if self._validity else self._drawn(rng)
        )

    def _drawn(self, rng: random.Random) -> Config:
        arch = None if self._archs is None else self._archs.family.sample(rng)
        return self._config(arch, self._own.settled([None] * len(self._own.genes), rng))

    def _config(self, arch: object, own: Genome) -> Config:
        genes = self._own.config(own)
        return genes if arch is None else {ARCH: str(arch), **genes}

    def encode(self, configs: Sequence[Config]) -> np.ndarray:
        """Return a row of fixed width for each config.

        L1 between two rows is the genes' distance. A candidate that a changed space has left
        behind stays where it is, beyond the bounds.
        """
        own = self._encoding.rows([self._own.genome(config, loose_allele) for config in configs])
        own.clip(-FURTHEST, 1 + FURTHEST, out=own)
        if self._archs is None:
            return own
        return np.hstack([self._archs.encode([config[ARCH] for config in configs]), own])

    def real_columns(self) -> dict[int, int]:
        """Return each real gene's place in a genome, and its column from `encode`'s end."""
        starts = enumerate(self._encoding.starts, len(self._arch_genes))
        return {
            place: start - self._encoding.width
            for place, start in starts
            if isinstance(self.genes[place], Real) and not self.genes[place].fixed
        }

    def units(self, configs: Sequence[Config]) -> np.ndarray:
        """Return each gene's place in its range, from 0 to 1, or NaN if it has none."""
        rows = [
            [
                gene.scaled(allele) if gene.ordered and allele is not None else np.nan
                for gene, allele in zip(self.genes, self.genome(config), strict=True)
            ]
            for config in configs
        ]
        return np.reshape(rows, (len(configs), len(self.genes)))

    def graph_features(
        self, configs: Sequence[Config], settings: DistanceSettings | None = None
    ) -> np.ndarray:
        """Return a row for each config, empty without a graph.

        L1 between two is the separable HOTNN.
        """
        if self._archs is None:
            return np.zeros((len(configs), 0))
        return self._archs.features([config[ARCH] for config in configs], _weights(settings))

    def graph_distances(
        self,
        first: Sequence[Config],
        second: Sequence[Config],
        settings: DistanceSettings | None = None,
    ) -> np.ndarray:
        """Return HOTNN between every pair, in the form that the settings ask for."""
        if self._archs is None:
            return np.zeros((len(first), len(second)))
        if settings is not None and settings.form == "full":
            a, b = (
                [self._archs.chain(config[ARCH]) for config in side] for side in (first, second)
            )
            return full_distances(a, b, _weights(settings))
        from scipy.spatial.distance import cdist

        rows, columns = self.graph_features(first, settings), self.graph_features(second, settings)
        return np.asarray(cdist(rows, columns, "cityblock"))

    def genome(self, config: Config) -> Genome:
        """Return a config's genome or, if it is outside the space, the nearest one within."""
        own = self._own.genome(config, nearest_allele)
        return own if self._archs is None else [*self._archs.genome(config[ARCH]), *own]

    @functools.cached_property
    def overlap(self) -> Overlap:
        return Overlap(None if self._archs is None else self._archs.family, self._own)

    @functools.cached_property
    def swappable(self) -> list[list[int]]:
        """Return groups of places in a genome whose alleles may be exchanged."""
        groups: dict[object, list[int]] = {}
        for place, gene in enumerate(self.genes):
            if not gene.fixed:
                groups.setdefault((place < len(self._arch_genes), gene.domain), []).append(place)
        return [group for group in groups.values() if len(group) > 1]

    def placer(self, taken: Container[str], rng: random.Random) -> Placer:
        """Return a placer for one round of breeding."""
        split = len(self._arch_genes)

        def place(genome: Genome) -> Config | None:
            arch = None
            if self._archs and (arch := self._archs.family.complete(genome[:split], rng)) is None:
                return None
            config = self._config(arch, self._own.settled(genome[split:], rng))
            return config if self._validity is None or self._validity(config) else None

        return place

    def untaken(self, taken: Container[str], rng: random.Random) -> Iterator[Config]:
        """Return every candidate whose identity is not taken when its turn comes."""
        if self._listing is None:
            return (config for config in self.configs() if self.identity(config) not in taken)
        left = [entry for entry in self._listing if entry[0] not in taken]
        rng.shuffle(left)
        return (self._config(arch, own) for identity, arch, own in left if identity not in taken)

    def configs(self) -> Iterator[Config]:
        """Yield every candidate, including those that are the same network."""
        return itertools.starmap(self._config, self._parts())

    def _parts(self) -> Iterator[tuple[object, Genome]]:
        archs = [None] if self._archs is None else self._archs.family.architectures()
        parts = ((arch, own) for arch in archs for own in self._own.genomes())
        return self._validity.among(parts, lambda p: self._config(*p)) if self._validity else parts

    @functools.cached_property
    def _listing(self) -> list[tuple[str, object, Genome]] | None:
        if next(itertools.islice(self._parts(), _LISTED, None), None) is not None:
            return None
        return [(self.identity(self._config(arch, own)), arch, own) for arch, own in self._parts()]


def _weights(settings: DistanceSettings | None) -> Weights:
    return Weights() if settings is None else Weights(settings.epsilon, settings.lam, settings.eta)


def build_space(settings: SpaceSettings, folder: Path = Path()) -> Space:
    """Build the space that the settings describe. The file of `valid` is looked for in `folder`."""
    if settings.name is None and not settings.genes:
        raise InputError("There is nothing to search: give [space] a name, or genes, or both.")
    notation = settings.notation
    family = None if notation is None else family_class(notation)(**settings.options)
    whole = Space(family, genes := settings.gene_set())
    if settings.valid is None:
        return whole
    validity = Validity(settings.valid, folder)
    validity.refuse_if_rare(whole.sample)
    return Space(family, genes, validity)
