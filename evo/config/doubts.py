"""Refuse what has two readings, or no effect, before a search spends anything on it.

What a stored search already has is past doubt: its results rest on one reading, and it must resume.
"""

from collections.abc import Iterator, Mapping

from evaluators.errors import InputError
from evaluators.integrations.command import CommandSettings
from evaluators.integrations.scripts.arguments import Use
from evaluators.job import is_test_metric
from evaluators.settings import AskedSettings, FunctionSettings
from evo.config.config import SearchConfig
from evo.spaces.genes import Real
from evo.spaces.genes.geneset import ARCH
from evo.spaces.settings import GeneSettings
from evo.store.settings import StoredConfig
from evo.strategies import TAKING_NO_ADVICE

_ON_TESTS = (
    "a search may not select on a test metric, which {!r} is by its name. Use one of a validation "
    "set, or if it is one, rename it."
)
_NEVER_PASSED = (
    "has values that the script cannot tell apart, as the command does not pass it. Add words "
    'such as "--{0}", "{{{0}}}", or remove the gene.'
)
_SHARES_A_WORD = (
    "shares a word of the command with {!r}, and is left out with it where that is inactive. Give "
    "each a word of its own."
)
_MAY_BE_NONE = (
    "may be None, and the command does not say how the script takes that. Write {{{0}|}} to leave "
    "the argument out, or give the text for it, as in {{{0}|null}} or {{{0}|None}}."
)


def refuse_doubts(config: SearchConfig, before: StoredConfig | None = None) -> None:
    """Raise one InputError for all that is ambiguous, but for what the config `before` had."""
    before = before or StoredConfig()
    settled = {*before.space.get("genes", ()), *[ARCH] * bool(before.space.get("name"))}
    problems = [
        *(f"{key}: {_ON_TESTS.format(name)}" for key, name in _test_metrics(config, before)),
        *_without_effect(config, before),
        *(f"the gene {name!r} {doubt}" for name, doubt in _of_genes(config) if name not in settled),
    ]
    if problems:
        raise InputError("\n  ".join([f"in {config.file or 'the settings'}:", *problems]))


def _test_metrics(config: SearchConfig, before: StoredConfig) -> Iterator[tuple[str, str]]:
    search, earlier = config.search, before.search
    known = {earlier.get("metric"), *(earlier.get("objectives") or ()), *before.constraints}
    known |= {source.get("metric") for source in earlier.get("warm_start", ())}
    selecting = {
        "search.objectives" if search.objectives else "search.metric": search.goals.names,
        "constraints": config.bounds,
        "search.warm_start": [source.metric for source in search.warm_start if source.metric],
    }
    for key, names in selecting.items():
        yield from ((key, name) for name in names if is_test_metric(name) and name not in known)


def _without_effect(config: SearchConfig, before: StoredConfig) -> Iterator[str]:
    search, script, space = config.search, config.evaluator, before.space
    had_a_belief = any("near" in table for table in (space, *space.get("genes", {}).values()))
    advice = {
        "search.warm_start": search.warm_start and not before.search.get("warm_start"),
        "near": config.space.belief and not had_a_belief,
    }
    for key, is_new in advice.items():
        if is_new and search.strategy in TAKING_NO_ADVICE:
            yield f'{key}: {search.strategy} ignores it. Remove it, or use strategy = "ladder".'
    if search.folds and not isinstance(script, FunctionSettings | AskedSettings):
        yield "search.folds: only a Python function can report folds, with job.report_fold."
    if isinstance(script, CommandSettings) and script.keeps_best and search.score != "best":
        yield 'evaluator.keeps_best: it goes with score = "best" under [search].'


def _of_genes(config: SearchConfig) -> Iterator[tuple[str, str]]:
    evaluator, genes = config.evaluator, config.space.genes
    is_command, uses = isinstance(evaluator, CommandSettings), None
    if isinstance(evaluator, CommandSettings) and evaluator.is_unedited:
        uses = evaluator.uses([*genes, ARCH], config.folder)
    for name, gene in genes.items():
        # Only Python can tell a tuple from a list, and a command's words are all text.
        doubts = (
            gene.doubt_on_bounds(name),
            None if is_command else gene.doubt_on_conversion,
            gene.doubt_on_text if uses is None else None,
        )
        yield from ((name, doubt) for doubt in doubts if doubt)
    if uses is not None:
        yield from _of_arguments(config, uses)


def _of_arguments(config: SearchConfig, uses: list[list[Use]]) -> Iterator[tuple[str, str]]:
    genes = config.space.genes
    if config.space.notation and ARCH not in (use.name for word in uses for use in word):
        yield ARCH, _NEVER_PASSED.format(ARCH)
    for name, gene in genes.items():
        words = [word for word in uses if name in (use.name for use in word)]
        own = [use for word in words for use in word if use.name == name]
        takers = [_taken_along_by(word, name, genes) for word in words]
        is_unspelt = all(use.is_a_condition for use in own)
        may_be_none = None in (gene.choices or ()) and gene.repeat is None
        if words and all(takers):
            yield name, _SHARES_A_WORD.format(takers[0])
        elif is_unspelt and not _shows_in_others(name, genes, shows_truth=bool(own)):
            yield name, _NEVER_PASSED.format(name)
        elif may_be_none and any(use.leaves_none_in_doubt for use in own):
            yield name, _MAY_BE_NONE.format(name)


def _taken_along_by(word: list[Use], name: str, genes: Mapping[str, GeneSettings]) -> str | None:
    """Another gene of the word that may be inactive while this one is active."""
    needs = genes[name].when.items()
    others = {use.name: genes[use.name].when.items() for use in word if use.name in genes}
    return next((n for n, when in others.items() if any(one not in needs for one in when)), None)


def _shows_in_others(name: str, genes: Mapping[str, GeneSettings], shows_truth: bool) -> bool:
    """Whether the script can tell each value of a gene by what else it is given, or not given."""
    if any(other.repeat == name for other in genes.values()):
        return True
    gene = genes[name].gene()
    conditions = [other.conditions()[name] for other in genes.values() if name in other.when]
    if isinstance(gene, Real) or not (conditions or shows_truth):
        return False
    tests, seen = [condition.test_for(gene) for condition in conditions], set()
    for allele in gene.alleles():
        signs = (shows_truth and bool(gene.value(allele)), *(passes(allele) for passes in tests))
        if signs in seen:
            return False
        seen.add(signs)
    return True
