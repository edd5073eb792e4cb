"""Export a trained cut, time it afresh, score it on the test samples, and write its folder."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from evaluators.architectures.cut import Cut
from evaluators.files import whole_folder
from evaluators.shrinking.formats import onnx_session, program_of, serialised
from evaluators.shrinking.graph import GRAPH_FILE, WEIGHTS_FILE
from evaluators.shrinking.module import GraphModel
from evaluators.shrinking.rows import Batch, moved
from evaluators.shrinking.timing import ONNX_RUNTIME, Stopwatch
from evaluators.shrinking.workshop import EXAMPLE_ROWS, Workshop
from evaluators.trainer.export import CARD, ONNX, PROGRAM
from evaluators.trainer.export.bundle import refuse_occupied
from evaluators.trainer.training.hardware import plain_float32
from evo.core.errors import SearchFailed
from evo.shrinking.card import ORIGINAL, WRITTEN, Card
from evo.shrinking.request import Limits
from evo.shrinking.sources import Companions

FRONT = "front"
_TIMINGS, _TIMING_SECONDS = 5, 0.8


@dataclass(frozen=True)
class Finished:
    model: GraphModel
    card: Card
    files: Mapping[str, bytes]

    def fill(self, folder: Path) -> None:
        self.model.save(folder)
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        (folder / CARD).write_text(self.card.markdown(), encoding="utf-8")


def check_target(out: Path, companions: Companions) -> None:
    refuse_occupied(out, (PROGRAM, ONNX, GRAPH_FILE, WEIGHTS_FILE, CARD, FRONT, *companions.files))


def folder_in_front(number: int, finished: Finished) -> Path:
    return Path(FRONT, f"{number + 1}-{finished.card.speedup:.1f}x")


def write(out: Path, members: Sequence[Finished], is_a_front: bool) -> None:
    with whole_folder(out) as draft:
        members[0].fill(draft)
        for number, member in enumerate(members if is_a_front else ()):
            member.fill(draft / folder_in_front(number, member))


@dataclass
class Writer:
    workshop: Workshop
    stopwatch: Stopwatch
    limits: Limits
    wants_onnx: bool
    companions: Companions

    def test_scores(self, model: GraphModel) -> dict[str, float]:
        """Score a model as it will be used, in plain float32."""
        workshop, device = self.workshop, self.workshop.device
        there = model if device.type == "cpu" else copy.deepcopy(model).to(device)
        main = model.output_names[workshop.plan.lesson.places[0]]
        with plain_float32():
            return self._scored(lambda batch: there.compute(moved(batch, device), [main])[0])

    def finished(
        self,
        cut: Cut,
        trained: GraphModel,
        is_uniform: bool,
        rivals: Mapping[str, dict[str, float]],
    ) -> Finished:
        """Raise SearchFailed if the model does not meet the limits."""
        workshop, stopwatch, plan = self.workshop, self.stopwatch, self.workshop.plan
        model, is_onnx = workshop.for_use(trained.graph), stopwatch.runtime == ONNX_RUNTIME
        program = program_of(model, stopwatch.inputs(EXAMPLE_ROWS))
        files = {**self.companions.files, PROGRAM: serialised(program, self.companions.inside)}
        if self.wants_onnx or is_onnx:
            files[ONNX] = stopwatch.onnx(model, cut.int8, program)
        run = stopwatch.of_onnx(files[ONNX]) if is_onnx else stopwatch.of_module(model)
        share, size = self._share(run), _size(model)
        original_ms, program_ms = stopwatch.original_ms, None
        self._refuse_a_miss(share, size)
        if not is_onnx:
            as_program = stopwatch.of_module(program.module())
            program_ms = original_ms * share * stopwatch.share(as_program, 0.1, beside=run)
        scores = {ORIGINAL: self._scored(lambda batch: batch["output_0"])}
        scores[WRITTEN] = (
            self._onnx_scores(files[ONNX], model) if is_onnx else self.test_scores(model)
        )
        shapes = " and ".join(str(list(tensor.shape)) for tensor in stopwatch.inputs().values())
        card = Card(
            cut=cut,
            table=workshop.table,
            is_uniform=is_uniform,
            whole=workshop.anatomy.dependencies.whole,
            latency_ms=(original_ms, share * original_ms),
            params=(_size(stopwatch.original), size),
            timed=f"in {stopwatch.place}, for inputs of shape {shapes}",
            inputs=plan.signature.in_words(),
            scores={**scores, **rivals},
            tested=len(workshop.rows["test"]),
            remarks=plan.remarks,
            program_ms=program_ms,
            has_onnx=ONNX in files,
        )
        return Finished(model, card, files)

    def _scored(self, answer: Callable[[Batch], Tensor]) -> dict[str, float]:
        return self.workshop.scores_of(answer, self.workshop.rows["test"])

    def _onnx_scores(self, content: bytes, model: GraphModel) -> dict[str, float]:
        session = onnx_session(content, model.signature)
        main = model.output_names[self.workshop.plan.lesson.places[0]]
        place = model.unlabelled_outputs.index(main)
        return self._scored(lambda batch: session(batch)()[place])

    def _share(self, run: Callable[[], list[float]]) -> float:
        """A timing that misses is taken again, and then the median counts."""
        allowed = self.limits.share(self.stopwatch.original_ms) or float("inf")
        shares = [self.stopwatch.share(run, _TIMING_SECONDS)]
        if shares[0] > allowed:
            shares += [self.stopwatch.share(run, _TIMING_SECONDS) for _ in range(_TIMINGS - 1)]
        return sorted(shares)[len(shares) // 2]

    def _refuse_a_miss(self, share: float, size: int) -> None:
        original = self.stopwatch.original_ms
        if share > (self.limits.share(original) or share) or size > (self.limits.params or size):
            raise Missed(
                f"The model misses the limit, so it was not written. Timed afresh, it is "
                f"{1 / share:.2f} times as fast, at {share * original:.3g} ms in "
                f"{self.stopwatch.place}, with {size:,} parameters. The same call trims it, and "
                "trains that. Other work on the machine upsets the timing."
            )


class Missed(SearchFailed):
    """The finished model does not meet the limit."""


def _size(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
