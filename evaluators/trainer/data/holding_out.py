"""Choose which samples to hold out."""

import numpy as np

from evaluators.trainer.data.errors import TooFewSamples


def by_unit(
    strata: np.ndarray, units: np.ndarray, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Mark that share of each stratum's units, each whole. This suits small units, like copies."""
    _, firsts, units = np.unique(units, return_index=True, return_inverse=True)
    order = firsts.argsort()  # without copies, it draws what `stratified` would
    marked = np.empty(len(firsts), bool)
    marked[order] = stratified(strata[firsts[order]], share, rng)
    return np.asarray(marked[units])


def stratified(strata: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Mark that share of each stratum: at least one of its samples, and never the last one."""
    marked = np.zeros(len(strata), bool)
    for stratum in np.unique(strata):
        rows = rng.permutation(np.flatnonzero(strata == stratum))
        marked[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    return marked


def by_group(
    strata: np.ndarray, groups: np.ndarray, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Mark whole groups, taking each one that brings the strata nearer to that share.

    A group that holds the last of a stratum is passed over, unless no other is left.
    """
    _, strata, totals = np.unique(strata, return_inverse=True, return_counts=True)
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise TooFewSamples("`groups`: all the samples are of one group, so none can be held out")
    members = np.split(strata[groups.argsort()], sizes.cumsum()[:-1])
    held, chosen = np.zeros(len(totals), int), []
    passed_over: list[tuple[bool, float, int]] = []
    for group in rng.permutation(len(sizes)).tolist():
        among, counts = np.unique(members[group], return_counts=True)
        before, after = (n / totals[among] - share for n in (held[among], held[among] + counts))
        harm = float((after**2 - before**2).sum())
        takes_the_last = bool((held[among] + counts == totals[among]).any())
        if harm < 0 and not takes_the_last:
            held[among] += counts
            chosen.append(group)
        else:
            passed_over.append((takes_the_last, harm, group))
    # Large groups may all overshoot, yet a stratum that is never validated on is worse.
    for takes_the_last, _, group in sorted(passed_over):
        among, counts = np.unique(members[group], return_counts=True)
        is_wanted = not (takes_the_last or held[among].any())
        if is_wanted or not chosen:
            held[among] += counts
            chosen.append(group)
    return np.isin(groups, chosen)
