"""How far to trust those who advise on candidates: proxies, earlier searches, a user's belief.

Each adviser's score is a term of a rung's trend. One normal prior on such a term yields slowly, as
advice is mostly tested on the candidates that it chose. So the prior is a mixture of a few accounts
of a panel: all of it counts, one adviser does, or none does; and those that count are right, or
the wrong way round. A handful of results settles which account holds, and only the size of each
term is left to learn slowly.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fidelity.chain import priors


@dataclass(frozen=True)
class Panel:
    """These are advisers of one kind, who share what advice of that kind is worth."""

    size: int
    worth: priors.AdviserPrior


@dataclass(frozen=True)
class Trust:
    panels: tuple[Panel, ...]
    accounts: np.ndarray
    """Each account of all panels has a row, with each adviser's signed share of its panel's worth.
    """
    log_odds: np.ndarray

    @classmethod
    def at_first(cls, panels: Sequence[Panel]) -> Self:
        joint = list(itertools.product(*map(_accounts, panels)))
        shares = [np.concatenate([shares for shares, _ in account]) for account in joint]
        log_odds = [sum(np.log(chance) for _, chance in account) for account in joint]
        return cls(tuple(panels), np.array(shares), np.array(log_odds))

    @property
    def shares(self) -> np.ndarray:
        """Return each adviser's share over all accounts.

        Those of a panel that is right add up to 1.
        """
        odds = np.exp(self.log_odds - self.log_odds.max())
        return np.asarray(odds @ self.accounts / odds.sum())

    def worth(self, is_first: bool) -> np.ndarray:
        """Return each adviser's term in a link's trend, if it alone of its panel were right."""
        return self._by_adviser([panel.worth.at(is_first)[0] for panel in self.panels])

    def opening(self) -> np.ndarray:
        """Return each adviser's weight while there is no result."""
        return np.asarray(self.shares * self._by_adviser([p.worth.opening for p in self.panels]))

    def ahead(self) -> np.ndarray:
        """Return each adviser's weight beside short runs, while there is no full one."""
        return np.asarray(self.shares * self._by_adviser([p.worth.ahead for p in self.panels]))

    def doubts(self, is_first: bool) -> np.ndarray:
        """Return the deviation of each adviser's term, within any one account."""
        doubts = [panel.worth.at(is_first)[1] for panel in self.panels]
        sizes = [panel.size for panel in self.panels]
        return np.asarray(self._by_adviser(doubts) / np.sqrt(self._by_adviser(sizes)))

    def after(self, log_likelihoods: np.ndarray) -> Self:
        """Update the odds with the log likelihood of some results under each account."""
        return replace(self, log_odds=self.log_odds + log_likelihoods)

    def _by_adviser(self, by_panel: Sequence[float]) -> np.ndarray:
        return np.repeat(by_panel, [panel.size for panel in self.panels])


def _accounts(panel: Panel) -> list[tuple[np.ndarray, float]]:
    size, chances = panel.size, panel.worth.chances
    if not size:
        return [(np.zeros(0), 1.0)]
    even = np.full(size, 1 / size)
    accounts = [
        (even, chances.all_right),
        (0 * even, chances.none_counts),
        (-even, chances.all_contrary),
        *((one, chances.one_right / size) for one in np.eye(size)),
        *((-one, chances.one_contrary / size) for one in np.eye(size)),
    ]
    return [(shares, chance) for shares, chance in accounts if chance]
