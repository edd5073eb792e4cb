"""The steps of `shrink`, in order."""

import json
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch

from evaluators.architectures.cut import Cut
from evaluators.errors import InputError
from evaluators.files import whole_file, whole_folder
from evaluators.shrinking.batches import Reading, read
from evaluators.shrinking.distillation import CHECKPOINT, Distillation
from evaluators.shrinking.lesson import UsersCode
from evaluators.shrinking.module import GraphModel
from evaluators.shrinking.signature import Structure
from evaluators.shrinking.timing import ONNX_RUNTIME, Stopwatch
from evaluators.shrinking.tracing import is_close
from evaluators.shrinking.workshop import EXAMPLE_ROWS, Plan, Workshop
from evaluators.trainer.networks.onnx import require_onnx
from evaluators.trainer.training.hardware import keep_freed_memory, plain_float32
from evo.backends.devices import chosen_gpus, device_of_this_process
from evo.config.sections import SearchSettings
from evo.fit.clock import Clock
from evo.reports.run import load
from evo.shrinking import searching
from evo.shrinking.files import ShrinkFiles, default_directory, identity_of
from evo.shrinking.finishing import settled, train_on
from evo.shrinking.preparing import Sizing, opened
from evo.shrinking.request import Limits
from evo.shrinking.sources import Source
from evo.shrinking.writing import Finished, Missed, Writer, check_target, write
from evo.store.directory import RunDirectory

_READING, _SETTLING = 0.1, 0.015
"""These are the most that each step may take of the time."""
_MOST_OF_A_FRONT, _NAMED_WHOLE = 4, 5
_TIMING_SECONDS = 1.5
_PARTS = {"train": "the data", "validation": "the validation data", "test": "the test data"}


@dataclass
class Shrinking:
    source: Source
    limits: Limits
    code: UsersCode
    settings: SearchSettings
    clock: Clock
    onnx: bool
    say: Callable[[str], None]
    files: ShrinkFiles = field(init=False)
    _device: torch.device = field(init=False)
    _stopwatch: Stopwatch = field(init=False)

    @torch.inference_mode(False)
    def run(
        self, directory: RunDirectory | None, out: Path | None, is_fresh: bool
    ) -> tuple[list[Finished], Path]:
        """Go on from what the directory holds. Return the models, slowest first, and where."""
        self._take_the_machine()
        if out:
            check_target(out, self.source.companions)
        workshop = self._workshop(directory, is_fresh)
        files, wants_a_front = self.files, self.limits.wants_a_front
        if not files.chosen.exists():
            self.say("Searching:" if workshop.plan.search_seconds else "Nothing needs to be cut.")
            searching.search(
                workshop, files, self.settings, wants_a_front, self.clock.left / 2, self.say
            )
        with files.directory.locked():
            members = list(self._finished(workshop))
            if out is None:
                files.clear_model()
            write(out := out or files.model, members, wants_a_front)
            with whole_file(files.directory.shrunk) as draft:
                draft.write_text(json.dumps(members[0].card.summary()), encoding="utf-8")
        for member in members[1:]:
            self.say(member.card.in_brief())
        self.say("\n".join(members[0].card.headlines()))
        self.say(
            f"Wrote the model to {out}, after {self.clock.spent:.0f} s. Its card there says what "
            f"was cut.\n`evoladder report {shlex.quote(str(files.directory.path))}` shows it too."
        )
        return members, out

    def _take_the_machine(self) -> None:
        keep_freed_memory()
        devices = self.settings.devices
        if devices is None and self.source.device.type == "cuda":
            devices = [self.source.device.index or 0]
        self._device = torch.device(device_of_this_process(devices))
        if self.limits.runtime == "cuda" and self._device.type != "cuda":
            raise InputError('runtime is "cuda", but there is no GPU to time the model on')
        if self.onnx or self.limits.runtime == ONNX_RUNTIME:
            require_onnx("ONNX", with_runtime=True)
        gpus = len(chosen_gpus(devices, 1)) if self._device.type == "cuda" else 1
        workers = self.settings.workers or gpus
        self.settings = self.settings.model_copy(update={"workers": workers, "devices": devices})

    def _workshop(self, directory: RunDirectory | None, is_fresh: bool) -> Workshop:
        identity = identity_of(self.source.model, self.limits, self.code, self.settings.seed)
        self.files = ShrinkFiles(directory or default_directory(identity))
        plan, readings = None if is_fresh else self.files.plan(), dict[str, Reading]()
        for part, data in self.source.data.items():
            # A resume reads as many batches as the first call had time for.
            number = plan.batches_read.get(part) if plan else None
            form = readings["train"].form if readings else None
            readings[part] = read(
                data, self.source.model, _READING * self.clock.total, number, form
            )
        identity |= {n: readings[p].digest if p in readings else "none" for p, n in _PARTS.items()}
        if plan and directory is None and plan.identity != identity:
            self.files = ShrinkFiles(default_directory(identity))
            plan = self.files.plan()
        return (
            self._reopened(plan, identity) if plan else self._prepared(readings, identity, is_fresh)
        )

    def _prepared(
        self, readings: Mapping[str, Reading], identity: dict[str, str], is_fresh: bool
    ) -> Workshop:
        workshop = opened(self.source.model, readings, self.code, self._device, self.clock)
        files, plan = self.files, workshop.plan
        plan.identity, plan.remarks = identity, list(self._remarks(workshop, readings))
        plan.batches_read = {p: len(r.batches) for p, r in readings.items() if not r.is_whole}
        searching.goal_of(workshop)
        self._describe(workshop)
        self._get_ready(workshop)
        sizing = Sizing(workshop, self._stopwatch, self.limits, self.clock)
        sizing.run(self.settings.seed, self.settings.workers or 1)
        if is_fresh and files.has_work:  # only now, so that a call that is refused moves nothing
            self.say(f"The earlier search is now in {files.directory.set_aside([Path.cwd()])}.")
        with files.directory.locked(), whole_folder(files.prepared) as draft:
            workshop.save(draft)
        return workshop

    def _reopened(self, plan: Plan, identity: dict[str, str]) -> Workshop:
        self.files.refuse_another(plan.identity, identity)
        workshop = Workshop.load(self.files.prepared, self.code, self._device)
        batch, found = workshop.rows["test"].typical(EXAMPLE_ROWS), list[torch.Tensor]()
        with torch.no_grad(), plain_float32():
            Structure.of(plan.signature.call(self.source.model, batch), found)
        if not is_close(found[plan.lesson.places[0]], batch["output_0"]):
            raise self.files.different(["what the model computes"])
        self._get_ready(workshop)
        self.say(f"Going on with the search in {self.files.directory.path}.")
        return workshop

    def _get_ready(self, workshop: Workshop) -> None:
        """Set up the timing, and keep the seconds that the writing will take."""
        places = {"torch": str(self.source.device), "cuda": str(self._device)}
        runtime, plan = places.get(self.limits.runtime, ONNX_RUNTIME), workshop.plan
        self._stopwatch = Stopwatch(workshop, self.source.model, runtime, self.limits.batch_size)
        exports = 1 + 2 * (self.onnx or runtime == ONNX_RUNTIME)
        each = 0.6 * exports * plan.tracing_seconds + plan.testing_seconds + _TIMING_SECONDS
        self.clock.reserve(each * (_MOST_OF_A_FRONT if self.limits.wants_a_front else 1))

    def _remarks(self, workshop: Workshop, readings: Mapping[str, Reading]) -> Iterator[str]:
        lesson, used = workshop.plan.lesson, len(workshop.rows["train"])
        if not self.source.has_own_test:
            yield (
                "Those samples were set aside from your data. If the original was trained on them, "
                "they flatter it: give a test set of your own."
            )
        yield from self.source.remarks
        if lesson.has_labels and not (lesson.trusts_labels or self.code.loss or self.code.step):
            yield "The original does not predict the labels, so only its own answers were taught."
        given = sum(len(batch["input_0"]) for batch in readings["train"].batches)
        if not readings["train"].is_whole or (given > 1000 and used < 0.8 * given):
            yield f"The time and the memory allowed for {used:,} samples to learn from."

    def _describe(self, workshop: Workshop) -> None:
        anatomy, counts = (
            workshop.anatomy,
            {part: len(rows) for part, rows in workshop.rows.items()},
        )
        sizes = f", and works on images of {min(anatomy.sizes)} to {anatomy.full_size} px"
        self.say(
            f"There are {counts['train']:,} samples to learn from, {counts['validation']:,} to "
            f"choose by and {counts['test']:,} to test on.\nThe model has {len(anatomy.groups)} "
            f"widths and {len(anatomy.blocks)} blocks to cut{sizes * bool(anatomy.full_size)}."
        )
        whole = [
            f"  {name} stays whole: {why}." for name, why in anatomy.dependencies.whole.items()
        ]
        more = [f"  So do {len(whole) - _NAMED_WHOLE} more, which the card lists."]
        for line in whole[:_NAMED_WHOLE] + more * (len(whole) > _NAMED_WHOLE):
            self.say(line)

    def _finished(self, workshop: Workshop) -> Iterator[Finished]:
        files, plan, clock = self.files, workshop.plan, self.clock
        found = searching.winners(workshop, files, _MOST_OF_A_FRONT)
        if not files.chosen.exists():
            cuts = [str(self._settled(workshop, cut)) for cut in found]
            with whole_file(files.chosen) as draft:
                record = {"cuts": cuts, "rivals": self._rivals(workshop, found)}
                draft.write_text(json.dumps(record), encoding="utf-8")
        record, trained = json.loads(files.chosen.read_bytes()), dict[Cut, GraphModel]()
        for number, cut in enumerate(map(Cut.parse, record["cuts"])):
            if cut == workshop.table.whole:
                trained[cut] = GraphModel(workshop.anatomy.graph, plan.signature)
                continue
            seconds, start = clock.left / (len(record["cuts"]) - number), found.get(cut)
            self.say(f"Training on for up to {seconds:.0f} s: {cut!s:.200}")
            checkpoints = start and start / CHECKPOINT, files.last_training(cut)
            trained[cut] = train_on(
                workshop, cut, *checkpoints, seconds, clock.total, self.settings.seed
            )
        writer = Writer(workshop, self._stopwatch, self.limits, self.onnx, self.source.companions)
        try:
            for cut, model in trained.items():
                yield writer.finished(
                    cut, model, plan.uniform in [*map(str, found)], record["rivals"]
                )
        except Missed:
            files.chosen.unlink()  # so that the same call settles on the limit again
            raise

    def _settled(self, workshop: Workshop, cut: Cut) -> Cut:
        share = self.limits.share(self._stopwatch.original_ms)
        seconds = min(max(_SETTLING * self.clock.total, 1), 10)
        return settled(workshop, self._stopwatch, cut, share, seconds) if share else cut

    def _rivals(
        self, workshop: Workshop, found: Mapping[Cut, Path | None]
    ) -> dict[str, dict[str, float]]:
        """Test the uniform cut and the search's best, as the search left them."""
        (best, folder), *_ = found.items()
        if (uniform := workshop.plan.uniform) is None or folder is None:
            return {}
        run = load(self.files.directory.path)
        kept = run.files(uniform).get(CHECKPOINT) if uniform in {*run.candidates.key} else None
        rivals = {best: ("the search's best", folder / CHECKPOINT)}
        rivals |= {Cut.parse(uniform): ("the uniform cut", kept)} if kept else {}
        scores = {}
        for cut, (name, file) in rivals.items():
            (distillation := Distillation(workshop, cut)).restore(file)
            own = workshop.scores(distillation.model, workshop.rows["test"], cut.int8)
            scores[f"{name}, after a short training"] = own
        return scores
