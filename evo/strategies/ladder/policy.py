"""The rules that decide, from a forecast, what to start, promote and repeat, and when to fit."""

import math
from collections.abc import Iterator, Sequence

from evo.core.candidate import Candidate
from evo.core.history import History
from evo.strategies.base import Json, Problem, Repeat, Score, Train, Turn, Wait
from evo.strategies.breeding import Breeder, Proposal
from evo.strategies.ladder import config
from evo.strategies.ladder.evidence import RungIndex
from evo.strategies.ladder.forecast import FitRequest, Forecast, Prospect
from evo.strategies.ladder.model import Advisers
from evo.strategies.recommendation import worth_repeating


class Deadline:
    def __init__(self, problem: Problem, history: History) -> None:
        self._problem, self._history = problem, history

    @property
    def is_set(self) -> bool:
        return math.isfinite(self._problem.budget.seconds_left)

    def allows(self, prospect: Prospect, forecast: Forecast) -> bool:
        """Say whether the candidate would finish its training in time."""
        if forecast.seconds is None or prospect.price is None:
            return True
        subject = prospect.subject
        done = subject.epoch if isinstance(subject, Candidate) and self._history.resumes else 0
        share = 1 - done / self._problem.full_epochs
        return bool(prospect.price * share**forecast.power <= self._problem.budget.seconds_left)

    def is_near(self, forecast: Forecast) -> bool:
        """Say whether one more round of short jobs could leave no time to finish the leaders."""
        if forecast.seconds is None:
            return False
        leaders = [prospect for s in forecast.standings for _, prospect in s.prospects[:1]]
        leader = max(leaders, key=lambda prospect: prospect.bound, default=None)
        seconds = max(forecast.seconds, leader.price or 0 if leader else 0)
        return self._problem.budget.seconds_left <= config.END_GAME_MARGIN * seconds

    def trainings_left(self, forecast: Forecast) -> float:
        """Return how many more full trainings the budget and the time both allow."""
        budget = self._problem.budget
        if forecast.seconds is None:
            return budget.remaining
        return min(budget.remaining, self._problem.workers * budget.seconds_left / forecast.seconds)

    def trainings_in_all(self, forecast: Forecast) -> float:
        """Return how many the whole search will come to."""
        budget = self._problem.budget
        if forecast.seconds is None:
            return budget.total
        return min(budget.total, budget.spent + self.trainings_left(forecast))

    def repeats_left(self, forecast: Forecast) -> float:
        """Return the trainings left, which are none once one from scratch would not end in time."""
        is_late = (forecast.seconds or 0) > self._problem.budget.seconds_left
        return 0 if is_late else self.trainings_left(forecast)


class Starter:
    def __init__(
        self,
        index: RungIndex,
        breeder: Breeder,
        advisers: Advisers,
        deadline: Deadline,
        has_proxies: bool,
    ) -> None:
        self._deadline = deadline
        self._index = index
        self._history = index.history
        self._budget = index.problem.budget
        self._breeder = breeder
        self._advisers = advisers
        self._has_proxies = has_proxies

    def can_score(self) -> bool:
        return self._has_proxies and self._budget.affordable_scores > 0

    def scores_earned(self, results: int, forecast: Forecast) -> int:
        """Return how many offspring to score for so many new results.

        Where the allowance is scarce it is spread over the search, and kept from useless proxies.
        """
        if not (results and self.can_score()):
            return 0
        wanted = max(config.SCORES_PER_RESULT * results, config.FEWEST_SCORES)
        affordable = self._budget.affordable_scores
        if affordable >= config.SURVEY:
            return wanted
        to_come = max(self._deadline.trainings_left(forecast) / forecast.costs[forecast.floor], 1)
        share = math.ceil(config.SCORING_HASTE * affordable * results / to_come)
        return min(wanted, max(share, config.SCARCE_SCORES)) if forecast.trusts_proxies else 0

    def is_untried(self, prospect: Prospect, floor: int) -> bool:
        subject = prospect.subject
        if isinstance(subject, Proposal):
            return subject.identity not in self._history.identities
        return subject.trainable and self._index.level(subject) < floor

    def explorers_among(self, starts: int, floor: int) -> int:
        """Return how many of the next `starts` should be drawn from the whole space.

        A model fed only on its own choices never learns that a proxy, or a plateau, misled it.
        They begin anew when the first stop moves up, since the rung below chose all the others.
        """
        index = self._index
        started = len(index.starting(0)) + sum(rung.entered for rung in index.rungs[floor:])
        early = config.EARLY_EXPLORERS_WITH_PROXIES if self._has_proxies else config.EARLY_EXPLORERS
        if self._advisers.names:
            early = config.EARLY_EXPLORERS_WITH_ADVICE
        return _explorers(started + starts, early) - _explorers(started, early)

    def survey(self, turn: Turn) -> Score | None:
        """Score this worker's share of the first sample: the advisers' favourites, then any."""
        history = self._history
        if len(history.scored) >= config.SURVEY or not self.can_score():
            return None
        scoring = sum(candidate.target == 0 for candidate in history.in_flight.values())
        taken, affordable = len(history.scored) + scoring, self._budget.affordable_scores
        # The rest of the allowance is for offspring, which are the ones that get trained.
        size = min(
            max(config.SURVEY_SHARE * (taken + affordable), config.LEAST_SURVEY), config.SURVEY
        )
        count = min(int(size) - taken, math.ceil(size / self._index.problem.workers), affordable)
        if count <= 0:
            return None
        favourites = self._breeder.untaken(self._advisers.favourites)[:count]
        return _score(turn, favourites or self._breeder.random(count, turn.rng))

    def score(self, turn: Turn, forecast: Forecast) -> Score | None:
        fresh = [p for p in forecast.to_score if p.identity not in self._history.identities]
        return _score(turn, fresh[: self._budget.affordable_scores])

    def explore(self, turn: Turn, forecast: Forecast) -> Train | None:
        if not self.explorers_among(1, forecast.floor):
            return None
        epoch = self._index.problem.rungs[forecast.floor]
        return self._first_untried(turn, forecast, forecast.explorers, epoch, "a look elsewhere")

    def start(self, turn: Turn, forecast: Forecast, epoch: int) -> Train | None:
        """Start the most promising new candidate, or return None if there are no more."""
        why = "the most promising untrained candidate"
        # Those who have the time to finish come first.
        starts = sorted(forecast.starts, key=lambda p: not self._deadline.allows(p, forecast))
        return self._first_untried(turn, forecast, starts, epoch, why) or self._guess(turn, epoch)

    def _first_untried(
        self, turn: Turn, forecast: Forecast, prospects: Sequence[Prospect], epoch: int, why: str
    ) -> Train | None:
        for prospect in (p for p in prospects if self.is_untried(p, forecast.floor)):
            subject = prospect.subject
            candidate = turn.enrol(subject) if isinstance(subject, Proposal) else subject
            if prospect.expected is not None and not candidate.epoch:
                turn.predict(candidate, 0, prospect.expected)
            return Train(candidate, epoch, {"why": why})
        return None

    def _guess(self, turn: Turn, epoch: int) -> Train | None:
        """Rather than wait for a fit, try what is advised, or a neighbour of the best so far."""
        is_opening = not self._history.results
        for proposal in self._breeder.untaken(self._advisers.favourites if is_opening else ()):
            return Train(turn.enrol(proposal), epoch, {"why": "it was advised"})
        parents = [self._history.best.config] if self._history.best else []
        for proposal in self._breeder.mutants(parents, 1, turn.rng):
            return Train(turn.enrol(proposal), epoch, {"why": "the models were being fitted"})
        return None


def _explorers(starts: int, early: int) -> int:
    return int(early * math.log1p(starts / early) + config.LASTING_EXPLORERS * starts)


def _score(turn: Turn, proposals: Sequence[Proposal]) -> Score | None:
    return Score([turn.enrol(proposal) for proposal in proposals]) if proposals else None


class Promoter:
    def __init__(self, index: RungIndex, deadline: Deadline) -> None:
        self._index = index
        self._problem = index.problem
        self._deadline = deadline

    def audited(self, forecast: Forecast) -> int:
        """Return how many of the first results climb the first rung whatever they are.

        Were only leaders promoted, nothing would show that a late starter beats them.
        """
        costs = self._problem.rung_costs
        if len(costs) < 3 or costs[1] > config.DEAREST_AUDIT * costs[0]:
            return 0
        total = self._deadline.trainings_in_all(forecast)
        count = int(min(config.AUDITED, config.AUDIT_SHARE * total / costs[1]))
        return count if count >= config.FEWEST_AUDITED else 0

    def audit(self, turn: Turn, forecast: Forecast) -> Train | None:
        for candidate in self._index.rungs[0].reached[: self.audited(forecast)]:
            if candidate.trainable and self._index.level(candidate) == 0:
                why = "to see whether the first rung misleads"
                return self._climb(turn, forecast, candidate, 1, why)
        return None

    def unjudged(self, turn: Turn, forecast: Forecast, candidate: Candidate) -> Train | None:
        """Continue a stop-or-go training that is to pass its rung whatever its result there."""
        level = self._index.level(candidate)
        if level < forecast.floor:
            return self._climb(turn, forecast, candidate, forecast.floor, "its rung is passed over")
        if level == 0 and candidate in self._index.rungs[0].reached[: self.audited(forecast)]:
            why = "to see whether the first rung misleads"
            return self._climb(turn, forecast, candidate, 1, why)
        return None

    def promote(self, turn: Turn, forecast: Forecast) -> Train | None:
        """Promote the most promising candidate of the highest rung whose cap allows it."""
        rungs, standings = self._index.rungs, forecast.standings
        costs, floor = forecast.costs, forecast.floor
        fewest = config.FEWEST_RESULTS - config.RESULTS_SPARED * forecast.credence
        if self._deadline.is_set:
            total = self._deadline.trainings_in_all(forecast)
            fewest = min(fewest, config.FEWEST_A_TRAINING * total)
        if len(rungs[floor].reached) < fewest * (costs[0] / costs[floor]) ** 0.5:
            return None
        # Those whom only the audit brought up use no rung's promotions, and earn none.
        first = rungs[0].reached[: self.audited(forecast)]
        audited = sum(candidate.epoch > self._problem.rungs[0] for candidate in first)
        unearned = audited * (1 - (costs[0] / costs[1]) ** config.ETA_POWER) if audited else 0
        promoted: list[float] = [*self._index.promoted()]
        stopped = [float(rung.stopped) for rung in rungs]
        if unearned and floor == 0:
            promoted[0] -= unearned
            stopped[1] -= unearned
        for level in reversed(range(floor, len(standings))):
            cap = stopped[level] * (costs[level] / costs[level + 1]) ** config.ETA_POWER
            if promoted[level] + 1 > cap + config.HEAD_START * forecast.credence:
                continue
            for candidate, _ in self._available(forecast, level):
                why = "the most promising at its rung"
                return self._climb(turn, forecast, candidate, level + 1, why)
        return None

    def is_end_game(self, forecast: Forecast) -> bool:
        """Say whether too little is left for a new candidate to climb all the rungs."""
        problem = self._problem
        reserve = min(
            config.END_GAME_SHARE * problem.budget.total,
            max(config.END_GAME_TRAININGS, problem.workers / 2),
        )
        return problem.budget.remaining <= max(reserve, 1) or self._deadline.is_near(forecast)

    def finish(self, turn: Turn, forecast: Forecast) -> Train | Wait | None:
        """Train the best paused candidate fully, unless a new one promises more in the time."""
        index = self._index
        starting = index.starting(0)
        short = sum(candidate.target != self._problem.full_epochs for candidate in starting)
        if short > len(index.tried) and not self._deadline.is_near(forecast):
            return Wait("the last of the budget is kept for the best of the short runs")
        if self._deadline.is_set and self._newcomer_leads(forecast):
            return None
        if candidate := self._most_promising(forecast):
            why = "the most promising as the budget ends"
            return self._climb(turn, forecast, candidate, len(index.rungs) - 1, why)
        return None

    def leftover(self, turn: Turn, forecast: Forecast) -> Train | None:
        """Train whoever can still be trained, once nothing new can be bred."""
        index = self._index
        anyone = (candidate for candidate in index.history.candidates if candidate.trainable)
        if candidate := self._most_promising(forecast) or next(anyone, None):
            why = "no new candidate is left"
            return self._climb(turn, forecast, candidate, index.level(candidate) + 1, why)
        return None

    def _newcomer_leads(self, forecast: Forecast) -> bool:
        """The end game of a short search outlasts its few good paused candidates."""
        taken = self._index.history.identities
        newcomers = [
            prospect.bound
            for prospect in forecast.starts
            if isinstance(prospect.subject, Proposal)
            and prospect.subject.identity not in taken
            and self._deadline.allows(prospect, forecast)
        ]
        paused = [prospect.bound for _, prospect in self._firsts(forecast)]
        return bool(newcomers and paused and max(newcomers) > max(paused))

    def _firsts(self, forecast: Forecast) -> list[tuple[Candidate, Prospect]]:
        levels = range(len(forecast.standings))
        return [entry for at in levels if (entry := next(self._available(forecast, at), None))]

    def _most_promising(self, forecast: Forecast) -> Candidate | None:
        """Choose by the forecast, or by the results themselves while it lags behind them."""
        if firsts := self._firsts(forecast):
            return max(firsts, key=lambda entry: entry[1].bound)[0]
        index = self._index
        leaders = (c for rung in reversed(index.rungs) for c in index.leaders(rung))
        return next((candidate for candidate in leaders if candidate.trainable), None)

    def _available(self, forecast: Forecast, level: int) -> Iterator[tuple[Candidate, Prospect]]:
        """Return those still paused at a rung, most promising first, that have time to finish."""
        return (
            (candidate, prospect)
            for candidate, prospect in forecast.standings[level].prospects
            if candidate.trainable
            and self._index.level(candidate) == level
            and self._deadline.allows(prospect, forecast)
        )

    def _climb(
        self, turn: Turn, forecast: Forecast, candidate: Candidate, target: int, why: str
    ) -> Train:
        rungs, level = self._problem.rungs, self._index.level(candidate)
        reasons: Json = {"why": why}
        if level >= 0:
            standing = forecast.standings[level]
            reasons |= {
                "rung": rungs[level],
                "value": candidate.value,
                "mae": standing.mae,
                "paused": len(standing.prospects),
            }
            if prospect := next((p for c, p in standing.prospects if c is candidate), None):
                reasons |= {
                    "predicted": prospect.expected,
                    "deviation": prospect.deviation,
                    "viable": round(prospect.chance, 3),
                }
                if prospect.expected is not None:
                    turn.predict(candidate, rungs[level], prospect.expected)
        return Train(candidate, rungs[target], reasons)


class Repeater:
    def __init__(self, index: RungIndex) -> None:
        self._index = index
        self._problem, self._history = index.problem, index.history
        self._doubtful: list[Candidate] = []
        self._judged_after = 0, 0

    def repeat(self, left: float) -> Repeat | None:
        """Repeat a finalist near the end, when few newcomers can take the lead.

        `left` is in trainings.
        """
        problem, finished = self._problem, self._index.rungs[-1].reached
        allowed = int(min(config.REPEAT_SHARE * (problem.budget.spent + left), config.MOST_REPEATS))
        if problem.objectives.are_several:
            return None  # a front has no one winner to be in doubt of
        if not (problem.can_repeat and 1 <= left <= config.REPEAT_WINDOW * allowed):
            return None
        begun = sum(candidate.last_replicate for candidate in finished)
        results = sum(len(candidate.replicates) for candidate in finished)
        # The first repeat shows whether what looked like noise is any.
        if begun >= allowed or (begun and not results):
            return None
        if self._judged_after != (len(finished), results):
            self._judged_after = len(finished), results
            self._doubtful = worth_repeating(self._history)
        for candidate in self._doubtful:
            if problem.may_repeat(candidate) and not candidate.repeating:
                return Repeat(candidate, {"why": "noise leaves the winner in doubt"})
        return None


class FitSchedule:
    def __init__(self, index: RungIndex, starter: Starter, deadline: Deadline) -> None:
        self._deadline = deadline
        self._index = index
        self._starter = starter

    def is_stale(self, forecast: Forecast | None, ending: bool) -> bool:
        if forecast is None:
            return True
        now, then = self._index.counts(), forecast.counts
        untried = (self._starter.is_untried(start, forecast.floor) for start in forecast.starts)
        if forecast.starts and not any(untried):
            return True
        if now.scored > then.scored and now.results <= config.EARLY_RESULTS:
            return True
        # Full trainings are few, and each says much, so they are counted apart.
        finals = now.reached[-1] - then.reached[-1]
        if len(now.reached) > 1 and finals >= _interval(then.reached[-1]):
            return True
        return now.results - then.results >= self._results_between_fits(ending)

    def is_worth_waiting_for(self, last: Forecast) -> bool:
        """Early on each result changes the next choice, and a fit takes only milliseconds."""
        index = self._index
        is_small = index.problem.workers <= config.WORKERS_PER_RESULT
        if not (is_small and len(index.history.results) <= config.PATIENT_RESULTS):
            return False
        if self._deadline.is_set:
            return (last.seconds or 0) * last.costs[last.floor] >= config.PATIENT_SECONDS
        return True

    def request(self, last: Forecast, audited: int) -> FitRequest:
        index = self._index
        news = len(index.history.results) - last.counts.results
        training = sum(bool(candidate.target) for candidate in index.history.in_flight.values())
        idle = min(max(index.problem.workers - training, 1), config.MOST_IDLE)
        # Quick jobs outrun the fits, so allow for as many again as came in during the last one.
        starts = (
            2 * max(self._results_between_fits(), min(news, config.MOST_IDLE)) + idle + config.SPARE
        )
        return FitRequest(
            starts=starts,
            explorers=self._starter.explorers_among(starts, last.floor),
            # Only results earn scores, or free proxies would be scored and fitted without end.
            to_score=self._starter.scores_earned(news, last),
            scored_only=self._starter.can_score() and last.trusts_proxies,
            audited=audited,
            timed=self._deadline.is_set,
            memory=last.memory,
        )

    def _results_between_fits(self, ending: bool = False) -> int:
        usual = 1 if ending else _interval(len(self._index.history.results))
        return max(usual, self._index.problem.workers // config.WORKERS_PER_RESULT)


def _interval(results: int) -> int:
    return min(1 + results // config.GROWTH_DIVISOR, config.LONGEST_INTERVAL)
