"""The [space] table of the config file, and the settings of the distance between networks."""

import enum
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    StrictInt,
    StrictStr,
    field_validator,
    model_serializer,
    model_validator,
)

from evaluators.errors import InputError, did_you_mean
from evaluators.settings import Reference, Section
from evaluators.trainer.training.transfer import genes as pretrained
from evo.spaces.builtin import CUTS, NAMES, family_class
from evo.spaces.genes.geneset import ARCH, Condition, GeneSet, RepeatingGeneSet
from evo.spaces.genes.kinds import (
    Choice,
    Gene,
    Integer,
    Interval,
    Real,
    Stepped,
    is_number,
    plain,
    shown,
    token,
)

MAX_GENES = 1000
MAX_CHOICES = 10_000
MAX_CHOICES_IN_ALL = 100_000
MAX_INTEGER = 2**53
MAX_STEPS = 10**12
_GENE_FORMS = "either choices = [...], or low and high"


def _number(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if not is_number(value) or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError(f"must be a finite number, not {shown(value)}.")
    if isinstance(value, int) and abs(value) > MAX_INTEGER:
        raise InputError("an integer may be at most 2**53 in size. Write it as a float.")
    return value


Number = Annotated[int | float, BeforeValidator(_number)]
Share = Annotated[float, Field(ge=0, le=1)]


def _values(values: Any) -> list[Any]:
    if not isinstance(values, list | tuple | range | np.ndarray):
        raise InputError(f"must be a list, not {shown(values)}.")
    if not 0 < len(values[: MAX_CHOICES + 1]) <= MAX_CHOICES:
        raise InputError(f"must list 1 to {MAX_CHOICES:,} values. For more, use low and high.")
    return [plain(value) for value in values]


def _condition(wanted: Any) -> list[Any] | dict[str, float]:
    if not isinstance(wanted, Mapping):
        return _values([wanted] if wanted is None or np.isscalar(wanted) else wanted)
    if not wanted or not set(wanted) <= {"min", "max"}:
        raise InputError(f"must be a list of values, or min and/or max, not {shown(wanted)}.")
    return {bound: _number(value) for bound, value in wanted.items()}


class GeneSettings(Section):
    """One of your own genes: `choices`, or `low` and `high`."""

    choices: Annotated[list[Any], BeforeValidator(_values)] | None = None
    """Its values. Numbers are taken as ordered, other choices not."""
    text: bool = False
    """Says that choices such as "3.10" or "true" are meant as text."""
    low: Number | None = None
    """Its least value. It takes integers if both bounds are integers."""
    high: Number | None = None
    """Its greatest value."""
    step: Number | None = None
    """Take only `low`, `low + step` and so on: integers if it and both bounds are integers."""
    log: bool = False
    """Whether to search between the bounds on a logarithmic scale."""
    when: dict[str, Annotated[Any, BeforeValidator(_condition)]] = Field(default_factory=dict)
    """Active only if each gene named here has a listed value, or one within `min` and `max`."""
    repeat: StrictStr | StrictInt | None = None
    """Makes it a list of such values: as long as this number, or as the gene of this name says."""
    near: Annotated[Any, BeforeValidator(plain)] = None
    """The value that you expect to be best. Results may overrule it. On a table, give only this."""
    was: Annotated[Any, BeforeValidator(plain)] = None
    """For a gene that is added on a resume: the value that earlier candidates had."""

    _conversion: str | None = PrivateAttr(None)

    @model_validator(mode="wrap")
    @classmethod
    def _is_a_table(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, Mapping | cls):
            raise InputError(f"a gene is a table with {_GENE_FORMS}, not {shown(given)}.")
        gene = validate(given)
        if isinstance(given, Mapping) and gene.choices:
            gene._conversion = _doubt_on_conversion(given["choices"])
        return gene

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if self.choices is not None and self.low is None and self.high is None:
            _check_choices(self.choices, self.log)
            if self.step is not None:
                raise InputError("step goes with low and high, not with choices.")
        elif self.choices is None and self.low is not None and self.high is not None:
            _check_bounds(self.low, self.high, self.log)
            if self.step is not None:
                _check_step(self.low, self.high, self.step)
            if self.text:
                raise InputError("text goes with choices, not with low and high.")
        elif not self.is_only_a_belief:
            raise InputError(f"a gene needs {_GENE_FORMS}.")
        if self.near is not None and not self.is_only_a_belief:
            for item in self.near if self.repeat and isinstance(self.near, list) else [self.near]:
                check_near(self.gene(), item)
        if self.has_was and self.choices is None:
            for item in self.was if self.repeat and isinstance(self.was, list) else [self.was]:
                if not is_number(item):
                    raise InputError(f"was must be a number, as the bounds are, not {shown(item)}.")
        return self

    @model_serializer(mode="wrap")
    def _without_an_unset_was(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A None would be read back as the value that earlier candidates had."""
        return {key: value for key, value in dump(self).items() if key != "was" or self.has_was}

    @property
    def has_was(self) -> bool:
        """Say whether `was` is given. It may be None, where that is a choice."""
        return "was" in self.model_fields_set

    @property
    def is_only_a_belief(self) -> bool:
        """Say whether it gives only `near`, as for a gene that a table defines."""
        return self.near is not None and self.model_dump(exclude_defaults=True).keys() == {"near"}

    def gene(self) -> Gene:
        if self.low is None or self.high is None:
            return Choice(self.choices or [self.near])
        if self.step is not None:
            return Stepped(self.low, self.high, self.step, self.log)
        if isinstance(self.low, int) and isinstance(self.high, int):
            return Integer(self.low, self.high, self.log)
        return Real(float(self.low), float(self.high), self.log)

    def doubt_on_bounds(self, name: str) -> str | None:
        if self.low is None or self.high is None:
            return None
        return _doubt_on_bounds(name, self.low, self.high, self.gene())

    @property
    def doubt_on_text(self) -> str | None:
        return None if self.text else _doubt_on_text(self.choices or [])

    @property
    def doubt_on_conversion(self) -> str | None:
        return self._conversion

    def conditions(self) -> dict[str, Condition]:
        return {
            parent: Condition(None, wanted.get("min", -math.inf), wanted.get("max", math.inf))
            if isinstance(wanted, dict)
            else Condition(wanted)
            for parent, wanted in self.when.items()
        }


def check_near(gene: Gene, value: Any) -> None:
    """Raise InputError unless the value suits the gene. A number may lie between the gene's own."""
    if isinstance(gene, Choice) and not gene.ordered:
        try:
            gene.allele(value)
        except InputError as problem:
            raise InputError(f"near: {problem}") from None
        return
    low, high = (gene.value(gene.at(end)) for end in (0, 1))
    if isinstance(gene, Interval):
        low, high = gene.low, gene.high
    if not (is_number(value) and low <= value <= high):
        raise InputError(f"near must be a number from {low} to {high}, not {shown(value)}.")


def _check_choices(choices: list[Any], log: bool) -> None:
    if log:
        raise InputError("log goes with low and high. Numeric choices are spaced by their rank.")
    counts = Counter(map(token, choices))
    for choice in choices:
        if counts[token(choice)] > 1:
            raise InputError(f"the choice {shown(choice)} is listed more than once.")


def _check_bounds(low: float, high: float, log: bool) -> None:
    if low > high:
        raise InputError(f"low ({low}) must not be above high ({high}).")
    if log and low <= 0:
        raise InputError(f"a log scale needs a low above 0, not {low}.")
    if not math.isfinite(high - low):
        raise InputError("the range from low to high is too wide for floating point.")


def _check_step(low: float, high: float, step: float) -> None:
    if step <= 0:
        raise InputError(f"step must be above 0, not {step}.")
    if low < high and step > (high - low) * (1 + 1e-9):
        raise InputError(f"step ({step}) is more than the range from {low} to {high}.")
    if max(abs(low), abs(high)) / step > MAX_STEPS or not math.isfinite(high - low + step):
        raise InputError(f"step ({step}) does not suit such bounds in floating point. Remove it.")


class SpaceSettings(Section):
    """What is searched: a built-in space, your own genes, or both together."""

    name: str | None = None
    """Built in: pretrained, mobile, nb201, nb101, darts, transnas-micro or transnas-macro."""
    genes: dict[str, GeneSettings] = Field(default_factory=dict)
    """Your own genes, by name."""
    near: str | None = None
    """The architecture that you expect to be best. Results may overrule it."""
    valid: Reference | None = None
    """`valid(config) -> bool`, as "space.py:valid". Only candidates that it accepts are tried."""
    depth: int | dict[str, int] | None = None
    """A number, or `{ low, high }`: the cells of darts (5 to 20), or mobile's blocks a stage
    (1 to 3)."""
    normal: str | None = None
    """For darts: holds the normal cell fixed."""
    reduction: str | None = None
    """For darts: holds the reduction cell fixed."""
    stages: int | dict[str, int] | None = None
    """For mobile: a number of stages, or `{ low, high }`. By default 2 to 4."""
    max_width: int | None = Field(None, ge=8)
    """For mobile: the most channels of a stage. By default 128."""
    max_params: int | None = Field(None, ge=1)
    """For mobile: leaves out networks with more parameters, given one channel and one output."""
    dimensions: Literal[1, 2] | None = None
    """For mobile: 1 for signals, which sets the default kernels and strides. By default 2."""
    kernels: list[int] | None = Field(None, min_length=1)
    """For mobile: odd sizes up to 31. By default 3 and 5, and in one dimension 9 and 15 too."""
    strides: list[int] | None = Field(None, min_length=1)
    """For mobile: from 1 to 4. By default 1 and 2, and in one dimension 4 too."""
    downsampling: list[Literal["stride", "pool"]] | None = Field(None, min_length=1)
    """For mobile: whether a stage's convolution strides, or max pooling follows it. By default
    `["stride"]`."""
    cuts: dict[str, Any] | None = None
    """`evoladder shrink` keeps here the parts of a model, and what each costs."""

    @model_validator(mode="before")
    @classmethod
    def _with_the_pretrained_genes(cls, given: Any) -> Any:
        """Add the genes of the pretrained space. The user's own replace them by name."""
        if not isinstance(given, Mapping) or given.get("name") != pretrained.SPACE:
            return given
        own = given.get("genes", {})
        return (
            {**given, "genes": pretrained.GENES | dict(own)} if isinstance(own, Mapping) else given
        )

    @field_validator("name")
    @classmethod
    def _is_built_in(cls, name: str | None) -> str | None:
        names = (pretrained.SPACE, *NAMES)
        if name not in (None, CUTS, *names):
            hint = did_you_mean(str(name).lower(), names) or f" There are {', '.join(names)}."
            raise InputError(f"{shown(name)} is not a built-in space.{hint}")
        return name

    @field_validator("genes", mode="before")
    @classmethod
    def _are_not_too_many(cls, genes: Any) -> Any:
        if isinstance(genes, Mapping) and len(genes) > MAX_GENES:
            raise InputError(f"a space may have {MAX_GENES:,} genes, not {len(genes):,}.")
        return genes

    @field_validator("normal", "reduction", mode="before")
    @classmethod
    def _as_text(cls, cell: Any) -> Any:
        return repr(cell) if isinstance(cell, list | tuple) else cell

    @field_validator("depth", "stages", mode="before")
    @classmethod
    def _is_a_depth(cls, depth: Any) -> Any:
        bounded = isinstance(depth, Mapping) and set(depth) == {"low", "high"}
        numbers = plain(list(depth.values()) if bounded else [depth])
        if depth is not None and any(type(number) is not int for number in numbers):
            raise InputError(f"must be a whole number, or low and high, not {shown(depth)}.")
        return depth

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if sum(len(gene.choices or ()) for gene in self.genes.values()) > MAX_CHOICES_IN_ALL:
            raise InputError(f"a space may have {MAX_CHOICES_IN_ALL:,} choices in all.")
        if self.notation is not None and ARCH in self.genes:
            raise InputError(f"{ARCH!r} holds the {self.name} architecture. Rename that gene.")
        for option in self.options:
            if self.notation is None or option not in family_class(self.notation).options:
                raise InputError(
                    f"{option} is not a setting of {self.name or 'a space without a name'}. "
                    "A gene of your own goes under [space.genes]."
                )
        if self.notation is not None:
            family_class(self.notation)(**self.options)
        if self.near is not None:
            self._check_near_architecture()
        if (count := len(self.gene_set().genes)) > MAX_GENES:
            raise InputError(f"a space may have {MAX_GENES:,} genes and items, not {count:,}.")
        return self

    @property
    def notation(self) -> str | None:
        """Return the space's name, if its candidates have an architecture written in one."""
        return self.name if self.name in (*NAMES, CUTS) else None

    def _check_near_architecture(self) -> None:
        if self.name not in NAMES:
            raise InputError("near is for a built-in architecture. Give a gene's beside its range.")
        try:
            family_class(self.name)(**self.options).read(self.near)
        except InputError as problem:
            raise InputError(f"near: {problem}") from None

    @property
    def options(self) -> dict[str, Any]:
        """Return the built-in space's own settings, as far as they are given."""
        return self.model_dump(exclude={"name", "genes", "valid", "near"}, exclude_none=True)

    @property
    def belief(self) -> dict[str, Any]:
        """Return every `near`, as part of a config."""
        near = {name: gene.near for name, gene in self.genes.items() if gene.near is not None}
        return near if self.near is None else near | {ARCH: self.near}

    def gene_set(self) -> GeneSet:
        genes = {name: settings.gene() for name, settings in self.genes.items()}
        conditions = {name: settings.conditions() for name, settings in self.genes.items()}
        repeats = {name: g.repeat for name, g in self.genes.items() if g.repeat is not None}
        if repeats:
            return RepeatingGeneSet(genes, conditions, repeats)
        return GeneSet(genes, conditions)

    def unfiltered(self) -> Self:
        """Drop `valid`, for callers that draw no candidates and may not be able to load it."""
        return self.model_copy(update={"valid": None})


class DistanceSettings(Section):
    """The HOTNN distance between networks."""

    form: Literal["separable", "full"] = "separable"
    """`full` solves a transport problem for each pair of networks, and is far slower."""
    epsilon: Share = 0.5
    """ε: the weight of a node's operation, against its position in the cell."""
    lam: Share = 0.5
    """λ: the weight of matched nodes, against matched pairs of nodes. Only the full form has it."""
    eta: Share = 0.5
    """η: the weight of a cell's position in the network, against its content."""


_FRACTIONAL_NAME = re.compile(
    r"(?:^|[^a-z])(?:lr|learning.?rate|dropout|momentum|decay|prob(?:ability)?|frac(?:tion)?"
    r"|temperature|smoothing|subsample|alpha|gamma|lambda)$"
)
_UNQUOTE = "Remove the quotes; if text is meant, add text = true."
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def _doubt_on_bounds(name: str, low: float, high: float, gene: Gene) -> str | None:
    if gene.fixed:
        return None
    if isinstance(gene, Integer) and (-1 <= low < high <= 1 or _is_fractional(name)):
        values = f"{low} and {high}" if high - low == 1 else f"{low} to {high}"
        return (
            f"takes only the integers {values}, as both its bounds are integers. For floats, "
            f"write low = {float(low)}; if integers are meant, add step = 1."
        )
    is_mixed = isinstance(low, int) != isinstance(high, int)
    are_counts = low == int(low) >= 1 and high == int(high)
    if isinstance(gene, Real) and is_mixed and are_counts and not _is_fractional(name):
        return (
            f"takes floats, as one of its bounds is a float. For integers, write low = {int(low)} "
            f"and high = {int(high)}; if floats are meant, write both as floats."
        )
    return None


def _doubt_on_text(choices: Sequence[Any]) -> str | None:
    """Describe choices that look like numbers or booleans, but were quoted or read so from YAML."""
    texts = [choice for choice in choices if isinstance(choice, str)]
    if texts and all(text.lower() in ("true", "false") for text in texts):
        return f"gives {shown(texts)}, not booleans, and any such text is true. {_UNQUOTE}"
    others_are_numbers = all(is_number(c) for c in choices if not isinstance(c, str))
    if texts and others_are_numbers and all(map(_NUMBER.fullmatch, texts)):
        return f"gives {shown(texts)} as text, not as numbers. {_UNQUOTE}"
    return None


def _doubt_on_conversion(choices: Iterable[Any]) -> str | None:
    """Describe a choice from Python that JSON would give back as another type."""
    for value in _all_within(choices):
        if isinstance(value, tuple | enum.Enum | np.ndarray):
            return (
                f"gives plain values, so {shown(value)} would arrive as {shown(plain(value))}. "
                "Write it so, and convert it in your evaluator where that matters."
            )
    return None


def _all_within(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield value
        if isinstance(value, list | Mapping):
            yield from _all_within(value.values() if isinstance(value, Mapping) else value)


def _is_fractional(name: str) -> bool:
    return bool(_FRACTIONAL_NAME.search(name.lower()))
