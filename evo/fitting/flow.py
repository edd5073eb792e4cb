"""The steps of `fit`, in order."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from evaluators.data.samples import Samples
from evaluators.export.bundle import HeldOut, Trained, check_target, write_model
from evaluators.fitting import baselines, data, mobile, pretrained
from evaluators.fitting.clock import Clock
from evaluators.fitting.contender import Contender
from evaluators.fitting.finishing import Finished, Finisher
from evaluators.fitting.goal import Goal, Limits
from evaluators.fitting.screening import usable
from evaluators.fitting.situation import Plan, Situation
from evaluators.fitting.verdict import Verdict
from evaluators.training.evaluator import open_setup
from evaluators.training.memory import keep_freed_memory
from evaluators.training.recipe import TrainingSettings
from evaluators.training.setup import Setup
from evaluators.training.transfer.genes import BACKBONES, RESOLUTIONS, SPACE
from evaluators.training.transfer.setup import TransferSetup
from evo.backends import INLINE
from evo.backends.devices import Devices, device_of_this_process
from evo.backends.limits import usable_cores
from evo.config.config import SearchConfig
from evo.engine.protocol import State
from evo.fitting.files import FitFiles, Schedule
from evo.fitting.request import Request
from evo.fitting.searching import Search

_WRITING_SECONDS = {SPACE: 6.0, "mobile": 3.0}
_ONNX_TIMES = 2.7
"""How much longer writing takes with ONNX."""
_SCRATCH_SIDES = {"cpu": 64, "cuda": 128}
_LEAST_SEARCH = 3.0
"""Seconds, beside those that loading the data takes."""


@dataclass
class _Loaded:
    setup: Setup
    situation: Situation
    test: Samples | None
    seconds: float
    """That loading it takes."""


@dataclass
class Fitting:
    request: Request
    files: FitFiles
    clock: Clock
    devices: Devices
    out: Path
    onnx: bool
    say: Callable[[str], None]
    _device: str = field(init=False)

    def run(self, schedule: Schedule | None) -> None:
        """With a schedule, it goes on from what the directory holds."""
        check_target(self.out, self.onnx)
        keep_freed_memory()
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
        self._device = device_of_this_process(self.devices)
        if ":" in self._device:
            torch.cuda.set_device(self._device)
        if schedule is None:
            loaded, keys, backbones = self._load_anew()
        else:
            loaded, backbones = self._load_again(self.files.config()), schedule.backbones
        self.say(loaded.setup.task.description())
        with self.files.directory.locked():
            rivals = self._baselines(loaded, backbones)
            schedule = schedule or self._size(loaded, keys, backbones, rivals)
        config = self.files.config().with_search(devices=self.devices)
        assert isinstance(config.evaluator, TrainingSettings)
        for setup in (loaded.setup, *(rival.setup for rival in rivals)):
            setup.use(config.evaluator)
        goal = loaded.situation.goal
        search = Search(config, self.files.directory, loaded.setup, goal, self.say)
        finisher = Finisher(loaded.situation, loaded.test, self.files.folder, self.say)
        if not finisher.file.exists():
            self._search(search, loaded, finisher, schedule, rivals)
        with self.files.directory.locked():
            verdict = Verdict(goal, rivals, search.best())
            self.say(verdict.sentence)
            recipe, epochs = schedule.last_recipe, schedule.last_epochs
            finished = finisher.finish(verdict.chosen, recipe, epochs, self.request.seed)
            self._write(finished, finisher.held_out(finished), verdict)
            finisher.file.unlink(missing_ok=True)

    def _load_anew(self) -> tuple[_Loaded, dict[str, Any], list[str]]:
        """And the keys of [evaluator] so far, and the backbones, from the first that will serve."""
        keys, source = data.recognise(self.request.evaluator, self.say)
        sizes = partial(data.sizes, keys, source, seconds=self.clock.total, device=self._device)
        names = self.request.backbones
        names = list(reversed(BACKBONES)) if names is None else names
        if names and keys.get("inputs", "images") == "images":
            sized = sizes(longest_side=RESOLUTIONS[-1]) | keys
            loaded = self._load(TrainingSettings(**sized), SPACE)
            assert isinstance(loaded.setup, TransferSetup)
            if first := next(usable(loaded.setup, loaded.situation, names, self.say), None):
                return loaded, sized, names[names.index(first.backbone) :]
            self.say("With no backbone to start from, it trains from scratch.")
        sized = sizes(longest_side=_SCRATCH_SIDES[self._device.partition(":")[0]]) | keys
        sized.pop("weights", None)
        loaded = self._load(TrainingSettings(**sized), "mobile")
        mobile.refuse_impossible(loaded.setup, loaded.situation.limits)
        return loaded, sized, []

    def _load_again(self, config: SearchConfig) -> _Loaded:
        assert isinstance(config.evaluator, TrainingSettings)
        self.say(f"Going on with the search of {self.files.config_file}.")
        return self._load(config.evaluator, config.space.name, config.search.metric)

    def _load(
        self, settings: TrainingSettings, space: str | None, metric: str | None = None
    ) -> _Loaded:
        clock, request, began = self.clock, self.request, self.clock.spent
        setup = open_setup(settings, space, self._device)
        seconds = clock.spent - began
        goal = Goal.choose(setup.task, metric or request.metric)
        if goal.weighs_classes_alike and not settings.class_weights:
            setup.use(settings.model_copy(update={"class_weights": "balanced"}))
        test = setup.task.load_test()
        writing = _WRITING_SECONDS[SPACE if space == SPACE else "mobile"]
        clock.reserve(writing * (_ONNX_TIMES if self.onnx else 1))
        limits = Limits(request.max_params, request.max_latency_ms)
        return _Loaded(setup, Situation(goal, limits, clock, len(test or ())), test, seconds)

    def _baselines(self, loaded: _Loaded, backbones: list[str]) -> list[Contender]:
        setup, situation, folder = loaded.setup, loaded.situation, self.files.folder
        goal, found = situation.goal, []
        makers: list[Callable[[], Contender | None]] = [
            partial(baselines.constant, setup),
            partial(baselines.plain_network, setup, situation, self.request.seed, folder),
        ]
        if isinstance(setup, TransferSetup):
            makers.append(partial(pretrained.baseline, setup, situation, backbones, folder))
        self.say(f"Baselines, by {goal.title} on the validation set:")
        for baseline in filter(None, (make() for make in makers)):
            self.say(f"  {goal.shown(goal.value(baseline.outputs)):>8}  {baseline.title}")
            found.append(baseline)
        return found

    def _size(
        self, loaded: _Loaded, keys: dict[str, Any], backbones: list[str], rivals: list[Contender]
    ) -> Schedule:
        setup, situation = loaded.setup, loaded.situation
        if isinstance(setup, TransferSetup):
            may_add = self.request.backbones is None
            plan = pretrained.plan(setup, situation, backbones, may_add, rivals[-1], self.say)
        else:
            plan = mobile.plan(setup, situation, next((r for r in rivals if r.epochs), None))
        schedule = Schedule(plan.search_share, plan.last_epochs, plan.last_recipe, backbones)
        self.files.write(self.request, self._tables(loaded, keys, plan), schedule)
        return schedule

    def _tables(
        self, loaded: _Loaded, keys: dict[str, Any], plan: Plan
    ) -> dict[str, dict[str, Any]]:
        goal, limits = loaded.situation.goal, loaded.situation.limits
        search: dict[str, Any] = {
            "metric": f"val_{goal.metric}",
            "direction": goal.direction,
            "time": f"{max(plan.search_share * self.clock.left, _LEAST_SEARCH):.0f}s",
            "seed": self.request.seed,
            "backend": INLINE,
        }
        search |= {"target": 100} if goal.is_percentage else {}
        weights = {"class_weights": "balanced"} if goal.weighs_classes_alike else {}
        return {
            "search": search | plan.search,
            "space": plan.space,
            "evaluator": keys | weights | plan.evaluator,
            "constraints": limits.constraints() | plan.constraints,
        }

    def _search(
        self,
        search: Search,
        loaded: _Loaded,
        finisher: Finisher,
        schedule: Schedule,
        rivals: list[Contender],
    ) -> None:
        """For its share of the time. If what leads needs no more training, for the rest too."""
        goal, least = loaded.situation.goal, _LEAST_SEARCH + 2 * loaded.seconds
        self.say("Searching:")
        ending = search.run(max(schedule.search_share * self.clock.left, least))
        if ending.state != State.FINISHED and search.best() is None:  # the machine has got slower
            ending = search.run(max(schedule.search_share * self.clock.left, 3 * least))
        chosen = Verdict(goal, rivals, search.best()).chosen
        if ending.state == State.FINISHED or chosen.epochs:
            return
        if (seconds := finisher.seconds_to_spare(chosen)) > least:
            search.run(seconds)

    def _write(self, finished: Finished, held_out: dict[str, HeldOut], verdict: Verdict) -> None:
        it = finished.contender
        trained = Trained(it.model, it.config, it.epochs, finished.samples)
        card = write_model(it.setup, trained, held_out, self.out, self.onnx, verdict.markdown())
        for line in card.headlines(verdict.goal.metric):
            self.say(line)
        directory = shlex.quote(str(self.files.directory.path))
        self.say(
            f"Wrote the model to {self.out}, after {self.clock.spent:.0f} s. Its card there says "
            f"how to use it.\nThe config is {self.files.config_file}. "
            f"`evoladder report {directory}` shows the search."
        )
