"""The constants that steer `ladder`. Its models' priors are in `fidelity/chain/priors.py`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LadderConfig:
    """Users set none of these. The benchmarks switch a rule off through its field."""

    # Promotion
    range_width: float = 1.5
    """A rung's effective range reaches this many MAEs below the best finished result."""
    eta_power: float = 0.7
    """Where a rung costs r times as much as the first stop, one in r to this power may reach it."""
    least_climbers: float = 0.5
    """This share of those climb even from outside the range, which a lucky best can empty."""
    least_saving: float = 0.045
    """A rung is passed over unless stopping there is worth this share of a full training."""
    stop_seconds: float = 0.05
    """Against the clock, it must also pay for its checkpoint and its fits, which take so long."""
    opening: float = 0.15
    """Before anyone climbs, each worker spends this share of a training for each objective."""
    projects_curves: bool = True
    """This says whether curves count by where they are heading, once leaders turn back."""

    # The end of a search
    end_game_trainings: float = 3.0
    end_game_share: float = 1 / 6
    """The end game takes so many trainings, but at most this share of the budget."""
    end_game_margin: float = 1.5
    """By the clock, it begins with this many times a full training's seconds left."""
    repeat_share: float = 0.06
    most_repeats: int = 8

    # New candidates
    optimism: float = 1.3
    """The acquisition adds this many deviations to a prediction."""
    caution: float = 1.5
    """It takes off this much for each e-fold fall in the chance of being viable."""
    thrift: float = 0.5
    """A candidate loses this share of the optimism for each e-fold of its price over the mean."""
    starts_in_the_middle: bool = True
    """Users tend to lay their ranges around values that they expect to work."""
    explores: bool = True
    """This says whether the 2nd, 4th, 8th start and so on are random."""
    parents: int = 60
    elite: int = 5
    """So many of the best parents are mutated, and so many favourites of each adviser compete."""
    brood: int = 30
    """Each operator breeds this many candidates in a fit."""
    blend: float = 2.0
    """Children lie around the parents' mean, with up to this many times their spread."""
    gap: float = 0.65
    """Short trainings of real genes keep this share of the distance between random ones."""
    dearest_gap: float = 0.75
    """The gap yields to the two loneliest candidates that promise within this of the best."""
    refined: int = 3
    """With no short trainings, so many proposals have their real genes moved up the model."""
    uses_limits: bool = True
    """This says whether new candidates are moved onto limits that are known beforehand."""

    # Proxies
    uses_proxies: bool = True
    uses_graphs: bool = True
    survey: int = 300
    survey_share: float = 0.35
    """So many random candidates are scored first, with at most this share of the allowance."""
    scores_per_result: int = 8

    # Several objectives
    limits: int = 96
    """A fit draws this many limits for each objective but one."""
    unlimited: float = 0.1
    """This is the weight of having no limit on an objective, beside that of all its range."""

    # Fits
    refit_growth: float = 0.05
    longest_interval: int = 24
    """A fit is due once the results have grown by that share, or by this many."""
    retune_growth: float = 0.25
    """A kernel is tuned again once its results have grown by this share."""
    workers_per_result: int = 8
    """Many workers report in bursts, so a fit is due for every so many of them at most."""
    patient_results: int = 200
    """Up to this many results, a few workers wait for a fit."""
    sample: int = 50
    """A fit sees this many of a rung's best results, of its latest, and of the rest."""
    local_results: int = 300
    """Once a rung has so many results, more of the best take the place of the rest."""
    most_columns: int = 32
    """At most this many proxies are used, and this many genes refined."""

    @property
    def fit_rows(self) -> int:
        """A model learns from at most this many rows."""
        return 3 * self.sample
