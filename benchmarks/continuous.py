"""Random search and Optuna's TPE on a space of genes, alone or with successive halving."""

import bisect
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import optuna

Genes = Mapping[str, Mapping[str, Any]]
"""Genes are written as in a search's config, with each parent before the genes that it switches."""
Config = dict[str, Any]
Trial = Generator[tuple[Config, int], float, None]
"""A trial yields its config with each epoch to train it to, and is sent the loss there."""

ETA = 3
"""One trial in this many passes a rung."""


def _is_active(gene: Mapping[str, Any], config: Config) -> bool:
    return all(config.get(parent) in values for parent, values in gene.get("when", {}).items())


def config_at(genes: Genes, point: Sequence[float]) -> Config:
    """Turn a point of the unit cube into a config, so that a uniform point is a random one."""
    config: Config = {}
    for (name, gene), share in zip(genes.items(), point, strict=True):
        if not _is_active(gene, config):
            continue
        if choices := gene.get("choices"):
            config[name] = choices[min(int(share * len(choices)), len(choices) - 1)]
            continue
        is_whole = isinstance(gene["low"], int)
        low, high = gene["low"] - is_whole / 2, gene["high"] + is_whole / 2
        value = low * (high / low) ** share if gene.get("log") else low + share * (high - low)
        value = round(value) if is_whole else float(value)
        config[name] = min(max(value, gene["low"]), gene["high"])
    return config


def suggest(trial: "optuna.Trial", genes: Genes) -> Config:
    config: Config = {}
    for name, gene in genes.items():
        if not _is_active(gene, config):
            continue
        if "choices" in gene:
            config[name] = trial.suggest_categorical(name, gene["choices"])
        else:
            draw = trial.suggest_int if isinstance(gene["low"], int) else trial.suggest_float
            config[name] = draw(name, gene["low"], gene["high"], log=gene.get("log", False))
    return config


def _early_rungs(epochs: int, first: int | None) -> list[int]:
    series = (first * ETA**power for power in range(epochs.bit_length())) if first else ()
    return [epoch for epoch in series if epoch < epochs]


def random_trials(genes: Genes, epochs: int, first: int | None, seed: int) -> Callable[[], Trial]:
    """Draw at random. A trial passes a rung if it is in the best third there so far, as in ASHA."""
    rng = np.random.default_rng(seed)
    seen: dict[int, list[float]] = {epoch: [] for epoch in _early_rungs(epochs, first)}

    def new_trial() -> Trial:
        config = config_at(genes, rng.random(len(genes)))
        for epoch, losses in seen.items():
            loss = yield config, epoch
            bisect.insort(losses, loss)
            if loss > losses[max(len(losses) // ETA - 1, 0)]:
                return
        yield config, epochs

    return new_trial


def optuna_trials(genes: Genes, epochs: int, first: int | None, seed: int) -> Callable[[], Trial]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = optuna.pruners.SuccessiveHalvingPruner(first or epochs, ETA)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)

    def new_trial() -> Trial:
        trial = study.ask()
        config = suggest(trial, genes)
        for epoch in _early_rungs(epochs, first):
            trial.report((yield config, epoch), epoch)
            if trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                return
        study.tell(trial, (yield config, epochs))

    return new_trial
