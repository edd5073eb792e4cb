"""The steps of `fit`, in order."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from evaluators.errors import InputError
from evaluators.trainer.data.errors import TooFewSamples
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.export.bundle import Trained, check_target, write_model
from evaluators.trainer.networks.backbones import Backbones, Unavailable
from evaluators.trainer.training.evaluator import open_setup
from evaluators.trainer.training.hardware import keep_freed_memory
from evaluators.trainer.training.recipe import TrainingSettings
from evaluators.trainer.training.setup import Setup
from evaluators.trainer.training.transfer.genes import BACKBONES, RESOLUTIONS, SPACE, USUAL_BACKBONE
from evaluators.trainer.training.transfer.setup import TransferSetup, fairly_ordered
from evo.backends import INLINE
from evo.backends.devices import Devices, device_of_this_process, usable_cores
from evo.config.stored import stored_config
from evo.engine.protocol import State
from evo.fit import baselines, data, mobile, pretrained
from evo.fit.clock import Clock
from evo.fit.contender import Contender
from evo.fit.files import ANEW, FitFiles, Schedule
from evo.fit.finishing import Finished, Finisher
from evo.fit.goal import Goal, Limits
from evo.fit.request import Request
from evo.fit.searching import Search
from evo.fit.situation import Plan, Situation
from evo.fit.verdict import Verdict

_WRITING_SECONDS = {SPACE: 6.0, "mobile": 3.0}
_ONNX_TIMES = 2.7
"""How much longer writing takes with ONNX."""
_TIMING_SECONDS = 2.0
_SCRATCH_SIDES = {"cpu": 64, "cuda": 128}
_LEAST_SEARCH = 3.0
"""Seconds, beside those that loading the data takes."""
_NO_BACKBONE = (
    "No pretrained backbone could be had within the limits, so it is trained from scratch."
)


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

    def run(self, is_fresh: bool) -> None:
        """Go on from what the directory holds, or with `is_fresh` set that aside."""
        sets_aside = is_fresh and self.files.has_work
        schedule = None if sets_aside else self.files.schedule_for(self.request)
        check_target(self.out, self.onnx)
        keep_freed_memory()
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
        self._device = device_of_this_process(self.devices)
        if ":" in self._device:
            torch.cuda.set_device(self._device)
        if schedule is None:
            loaded, keys, backbones = self._load_anew()
        else:
            loaded, backbones = self._load_again(schedule), schedule.backbones
        self.say(loaded.setup.task.description())
        if sets_aside:  # only now, so that a command that is refused moves nothing
            in_use = (Path.cwd(), Path(self.request.evaluator["data"]), self.out)
            self.say(f"The earlier search is now in {self.files.directory.set_aside(in_use)}.")
        finisher = Finisher(loaded.situation, loaded.test, self.files.folder / "last", self.say)
        with self.files.directory.locked():
            if schedule is None:
                self.files.begin(self.request)
            trained = self._baselines(loaded, backbones, schedule.baseline if schedule else None)
            # They are tested now, so that all that follows is sized to the time that is left.
            rivals = list(map(finisher.judged, trained))
            schedule = schedule or self._size(loaded, keys, backbones, rivals)
        config = self.files.config().with_search(devices=self.devices)
        assert isinstance(config.evaluator, TrainingSettings)
        for setup in (loaded.setup, *(rival.setup for rival in rivals)):
            setup.use(config.evaluator)
        goal = loaded.situation.goal
        search = Search(config, self.files.directory, loaded.setup, goal, self.say)
        if not finisher.is_under_way:
            self._search(search, loaded, finisher, schedule, rivals)
        with self.files.directory.locked():
            found = search.best()
            verdict = Verdict(goal, rivals, found and finisher.judged(found), loaded.test)
            self.say(verdict.sentence)
            finished = finisher.finish(verdict.chosen, schedule.last_recipe, self.request.seed)
            self._write(finished, finisher, verdict, schedule)
            finisher.clear()

    def _load_anew(self) -> tuple[_Loaded, dict[str, Any], list[str]]:
        """And the keys of [evaluator] so far, and the backbones, from the first that will serve."""
        keys, source = data.recognise(self.request.evaluator, self.say)
        sizes = partial(data.sizes, keys, source, seconds=self.clock.total, device=self._device)
        if names := self._backbones(keys):
            loaded, sized = self._load_sized(sizes(longest_side=RESOLUTIONS[-1]), keys, SPACE)
            assert isinstance(loaded.setup, TransferSetup)
            if first := next(
                pretrained.usable(loaded.setup, loaded.situation, names, self.say), None
            ):
                return loaded, sized, names[names.index(first.backbone) :]
            if flag := self.request.backbone_flag:
                raise InputError(
                    f"every backbone of {flag} is over the limits. Raise those, or give "
                    "--from-scratch in its place."
                )
            self.say(_NO_BACKBONE)
        side = _SCRATCH_SIDES[self._device.partition(":")[0]]
        loaded, sized = self._load_sized(sizes(longest_side=side), keys, "mobile")
        mobile.refuse_impossible(loaded.setup, loaded.situation.limits)
        return loaded, sized, []

    def _backbones(self, keys: dict[str, Any]) -> list[str]:
        """Those to try. Any that a flag asks for must be there, and must load."""
        named, flag = self.request.backbones, self.request.backbone_flag
        names = list(reversed(BACKBONES)) if named is None else named
        if keys.get("inputs", "images") != "images":
            if flag:
                raise InputError(f"{flag} is for images, but the data is signals: leave it out")
            return []
        if not flag:
            return names
        backbones = Backbones(keys.get("weights"))
        if named is None:  # a folder need not have all of ours
            names = [name for name in names if any(Path(keys["weights"]).glob(f"{name}*"))]
        if not names:
            raise InputError(
                f"--weights has none of the usual backbones, such as {USUAL_BACKBONE}.safetensors. "
                "Name yours with --backbones, or give --from-scratch in its place."
            )
        for name in names:
            try:
                backbones[name]
            except Unavailable as problem:
                raise InputError(
                    f"the backbone {name} cannot be had: {problem}. Give --weights a folder "
                    "that has it, or give --backbones without it."
                ) from None
        return names

    def _load_sized(
        self, sizes: dict[str, Any], keys: dict[str, Any], space: str
    ) -> tuple[_Loaded, dict[str, Any]]:
        """And all the keys that it was loaded with."""
        try:
            return self._load(TrainingSettings(**sizes | keys), space), sizes | keys
        except TooFewSamples:
            if "test" not in sizes or "test" in keys:
                raise
        self.say("The data is too small to hold out a test set, so there will be no test score.")
        return self._load_sized({k: v for k, v in sizes.items() if k != "test"}, keys, space)

    def _load_again(self, schedule: Schedule) -> _Loaded:
        """Raises InputError if the results so far are of other data or other backbones."""
        config, directory = self.files.config(), self.files.directory
        assert isinstance(config.evaluator, TrainingSettings)
        stored = stored_config(directory) if directory.database.exists() else config
        resumed, space, metric = stored.resumed_data, config.space.name, config.search.metric
        loaded = self._load(config.evaluator, space, metric, resumed, stored.settled)
        now = _made_of(loaded.setup, config.space.model_dump())
        changed = [name for name, was in schedule.made_of.items() if now.get(name) != was]
        if changed or resumed not in ("", loaded.setup.fingerprint()):
            what = " and ".join(changed) or f"the data, or the recipe in {self.files.config_file},"
            raise InputError(f"{directory.path} holds a different fit: {what} changed. {ANEW}")
        self.say(f"Going on with the search of {self.files.config_file}.")
        return loaded

    def _load(
        self,
        settings: TrainingSettings,
        space: str | None,
        metric: str | None = None,
        resumed: str = "",
        settled: Mapping[str, float] | None = None,
    ) -> _Loaded:
        clock, request, began = self.clock, self.request, self.clock.spent
        setup = open_setup(settings, space, self._device, resumed, settled)
        seconds = clock.spent - began
        goal = Goal.choose(setup.task, metric or request.metric)
        if goal.weighs_classes_alike and not settings.class_weights:
            setup.use(settings.model_copy(update={"class_weights": "balanced"}))
        test = setup.task.load_test()
        writing = _WRITING_SECONDS[SPACE if space == SPACE else "mobile"]
        timing = _TIMING_SECONDS * (request.max_latency_ms is not None)
        clock.reserve(writing * (_ONNX_TIMES if self.onnx else 1) + timing)
        limits = Limits(request.max_params, request.max_latency_ms)
        situation = Situation(goal, limits, clock, len(test or ()))
        return _Loaded(setup, situation, test and fairly_ordered(test), seconds)

    def _baselines(
        self, loaded: _Loaded, backbones: list[str], frozen: dict[str, Any] | None
    ) -> Iterator[Contender]:
        """Yield each baseline once it is trained. `frozen` is the pretrained one, on a resume."""
        setup, situation, home = loaded.setup, loaded.situation, self.files.folder / "plain"
        self.say(f"Baselines, by {situation.goal.title} on the validation set:")
        yield self._shown(baselines.constant(setup), situation.goal)
        if plain := baselines.plain_network(setup, situation, self.request.seed, home):
            yield self._shown(plain, situation.goal)
        if isinstance(setup, TransferSetup) and (
            config := frozen or pretrained.baseline_config(setup, situation, backbones)
        ):
            yield self._shown(pretrained.baseline(setup, config), situation.goal)

    def _shown(self, baseline: Contender, goal: Goal) -> Contender:
        self.say(f"  {goal.shown(goal.value(baseline.outputs)):>8}  {baseline.title}")
        return baseline

    def _size(
        self, loaded: _Loaded, keys: dict[str, Any], backbones: list[str], rivals: list[Contender]
    ) -> Schedule:
        setup, situation = loaded.setup, loaded.situation
        if isinstance(setup, TransferSetup):
            may_add = self.request.backbones is None
            plan = pretrained.plan(setup, situation, backbones, may_add, rivals[-1], self.say)
        else:
            plan = mobile.plan(setup, situation, next((r for r in rivals if r.epochs), None))
        schedule = Schedule(
            search_share=plan.search_share,
            last_recipe=plan.last_recipe,
            backbones=backbones,
            baseline=next((rival.config for rival in rivals if rival.is_frozen), None),
            made_of=_made_of(setup, plan.space),
        )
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
            "options": plan.options,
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

    def _write(
        self, finished: Finished, finisher: Finisher, verdict: Verdict, schedule: Schedule
    ) -> None:
        it, limits, remarks = finished.contender, finisher.situation.limits, [*finished.remarks]
        wants_backbones = self.request.backbones is None and it.setup.settings.inputs == "images"
        remarks += [_NO_BACKBONE] * (wants_backbones and not schedule.backbones)

        def time_it(folder: Path) -> None:
            self.say(
                f"Latency of the exported model: {limits.time_export(it.setup, folder):.3g} ms"
            )

        trained = Trained(it.model, it.config, it.epochs, finished.samples, remarks=remarks)
        held_out, check = finisher.held_out(finished), time_it if limits.latency_ms else None
        card = write_model(
            it.setup, trained, held_out, self.out, self.onnx, verdict.markdown(), check
        )
        for line in card.headlines(verdict.goal.metric):
            self.say(line)
        directory = shlex.quote(str(self.files.directory.path))
        self.say(
            f"Wrote the model to {self.out}, after {self.clock.spent:.0f} s. Its card there says "
            f"how to use it.\nThe config is {self.files.config_file}. "
            f"`evoladder report {directory}` shows the search."
        )


def _made_of(setup: Setup, space: dict[str, Any]) -> dict[str, str]:
    found = {"the data": setup.task.fingerprint()}
    if isinstance(setup, TransferSetup):
        names = space["genes"]["backbone"]["choices"]
        found |= {f"the weights of {name}": setup.backbones[name].digest for name in names}
    return found
