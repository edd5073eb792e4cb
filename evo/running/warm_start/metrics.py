"""Which of a source's metrics advises, and which way is better, where the source does not say."""

import logging
import re
from collections.abc import Collection

from evaluators.errors import InputError, did_you_mean
from evaluators.tables.columns import canonical
from evo.config.sections import SourceSettings
from evo.core.objectives import Direction, Objectives

UNNAMED = "value"

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_LOWER = {
    *("loss", "logloss", "error", "err", "mse", "rmse", "mae", "mape", "crps", "nll", "wer"),
    *("cer", "perplexity", "ppl", "regret", "fid", "cost", "latency", "seconds"),
}
_HIGHER = {
    *("acc", "accuracy", "auc", "auroc", "f", "precision", "recall", "bleu", "rouge", "map"),
    *("iou", "miou", "dice", "ndcg", "ssim", "psnr", "reward", "return", "r"),
}

logger = logging.getLogger("evoladder")


def chosen_metric(given: SourceSettings, ours: Objectives, offered: Collection[str]) -> str | None:
    """The one that the user named, or else this search's own, if it is among those offered."""
    wanted = given.metric or ours.metric
    for name in sorted(offered, key=lambda name: name != wanted):
        if canonical(name) == canonical(wanted):
            return name
    if given.metric:
        raise InputError(
            f"it has no metric {wanted!r}.{did_you_mean(wanted, offered)} "
            f"It has: {', '.join(offered) or 'none'}."
        )
    return None


def direction_of(
    given: SourceSettings, ours: Objectives, metric: str, by_its_trials: Direction | None = None
) -> Direction:
    """A guess is announced. A wrong one costs little, since trust can turn negative."""
    if given.direction:
        return given.direction
    if metric != UNNAMED and canonical(metric) == canonical(ours.metric):
        return ours.direction
    guesses: dict[str, Direction | None] = {
        "its name suggests": _by_name(metric),
        "its trials suggest": by_its_trials,
    }
    why = next((why for why, guess in guesses.items() if guess), "in this search")
    direction = guesses.get(why) or ours.direction
    logger.warning(
        f"{given.path} does not say which way {metric!r} is better. It is taken to be "
        f"{direction}d, as {why}. To say so yourself, give it in warm_start as "
        f'{{ path = "{given.path}", direction = "{direction}" }}.'
    )
    return direction


def _by_name(metric: str) -> Direction | None:
    words = {word.lower() for word in _WORDS.findall(metric)}
    if bool(words & _LOWER) == bool(words & _HIGHER):
        return None
    is_negated = bool(words & {"neg", "negative"}) and "nll" not in words
    return "minimize" if bool(words & _LOWER) != is_negated else "maximize"
