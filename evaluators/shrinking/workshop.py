"""What was prepared from a model and its data, with which any process can make and score cuts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import BaseModel
from safetensors.torch import load_file
from torch import Tensor

from evaluators.architectures.cut import Cut, CutTable
from evaluators.shrinking.anatomy import Anatomy, folded
from evaluators.shrinking.calibration import Statistics
from evaluators.shrinking.cutting import Cutter
from evaluators.shrinking.graph import Graph, save_tensors
from evaluators.shrinking.lesson import Lesson, UsersCode
from evaluators.shrinking.module import GraphModel
from evaluators.shrinking.precision import fast_arithmetic, in_int8
from evaluators.shrinking.rows import Batch, Rows, count, moved
from evaluators.shrinking.signature import LABELS, Signature
from evaluators.trainer.training.hardware import plain_float32, trains_channels_last

PLAN = "plan.json"
PARTS = ("train", "validation", "test")
EXAMPLE_ROWS = 3
_SCORED_AT_ONCE, _NORM_SAMPLES = 64, 512


class Plan(BaseModel):
    """This is what was measured and decided before the search, and must stay so on a resume."""

    signature: Signature
    given: list[str]
    """The user's batches have these columns."""
    form: Literal["tensor", "sequence", "mapping"]
    """They hold them in this."""
    lesson: Lesson
    batch_size: int = 32
    identity: dict[str, str] = {}
    batches_read: dict[str, int] = {}
    """A part that was not read to its end has the number of its batches here."""
    remarks: list[str] = []
    tracing_seconds: float = 0
    testing_seconds: float = 0
    shift: int = 0
    mirrors: bool = False
    """The original's answers are seen to stay when images are shifted so far, and mirrored."""
    is_channels_last: bool = False
    table: CutTable | None = None
    proxy_samples: int = 128
    validation_samples: int = 256
    step_seconds: float = 1
    steps_an_epoch: int = 1
    search_seconds: float = 0
    uniform: str | None = None
    """The uniform cut with the best proxy is trained first, as a baseline."""

    def as_given(self, batch: Batch) -> Any:
        """Put stored samples into the form of the user's own batches."""
        args, named = self.signature.arguments({c: batch[c] for c in self.given if c != LABELS})
        labels = [batch[LABELS]] if LABELS in self.given else []
        inputs = args[0] if self.signature.inputs[0].key else named  # it may take one whole dict
        if self.form == "mapping":
            return {**inputs, **dict(zip([LABELS], labels, strict=False))}
        return args[0] if self.form == "tensor" else (*([inputs] if inputs else args), *labels)


@dataclass
class Workshop:
    plan: Plan
    anatomy: Anatomy
    statistics: Statistics
    rows: dict[str, Rows]
    """Each of `PARTS` has its samples here, with the original's results."""
    code: UsersCode
    device: torch.device

    def save(self, folder: Path) -> None:
        self.anatomy.graph.save(folder)
        save_tensors(self.statistics, folder / "statistics.safetensors")
        for part, rows in self.rows.items():
            rows.save(folder / f"{part}.safetensors")
        (folder / PLAN).write_text(self.plan.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, code: UsersCode, device: torch.device) -> Self:
        rows = {part: Rows.load(folder / f"{part}.safetensors") for part in PARTS}
        anatomy = Anatomy(Graph.load(folder)[0], rows["train"].typical(EXAMPLE_ROWS))
        statistics = load_file(folder / "statistics.safetensors")
        return cls(read_plan(folder), anatomy, statistics, rows, code, device)

    @property
    def table(self) -> CutTable:
        assert self.plan.table is not None
        return self.plan.table

    @cached_property
    def cutter(self) -> Cutter:
        return Cutter(self.anatomy, self.statistics)

    def student(self, cut: Cut) -> GraphModel:
        """Return a refitted cut with weights of its own, on the device."""
        return self._on_the_device(self.cutter.graph(cut), copies=True)

    @torch.no_grad()
    def taught(self, inputs: Batch, is_exact: bool = False) -> Batch:
        """Add the original's results to a batch. Both are on the CPU."""
        with plain_float32() if is_exact else fast_arithmetic(self.device):
            found = self._teacher[0].compute(moved(inputs, self.device), self._teacher[1])
        results = (tensor.float().cpu().contiguous() for tensor in found)
        return inputs | dict(zip(self.plan.lesson.taught, results, strict=True))

    @torch.no_grad()
    def proxy(self, cut: Cut) -> dict[str, float]:
        """Score a cut that is only refitted. Its batch norms go by the batches that it is given."""
        model = self._on_the_device(self.cutter.graph(cut), copies=False)
        model.momentum = 0.0
        return self.scores(model, self._sample(self.plan.proxy_samples), cut.int8, by_batch=True)

    def validated(self, model: GraphModel, int8: bool) -> dict[str, float]:
        return self.scores(model, self._sample(self.plan.validation_samples), int8)

    @torch.no_grad()
    def scores(
        self, model: GraphModel, rows: Rows, int8: bool, by_batch: bool = False
    ) -> dict[str, float]:
        """Score a model on the device, in fast arithmetic."""
        main = self.plan.lesson.taught["output_0"]
        if int8:
            model = self._on_the_device(in_int8(model.graph), copies=False)

        def answer(batch: Batch) -> Tensor:
            model.train(by_batch and count(batch) > 1)
            with fast_arithmetic(self.device):
                return model.compute_once(
                    moved(self.plan.signature.unlabelled(batch), self.device), main
                )

        scores = self.scores_of(answer, rows)
        model.eval()
        return scores

    @torch.no_grad()
    def scores_of(self, answer: Callable[[Batch], Tensor], rows: Rows) -> dict[str, float]:
        """Score any function that gives the main output."""
        outputs = [
            torch.cat([answer(b).float().cpu() for b in Rows([bucket]).batches(_SCORED_AT_ONCE)])
            for bucket in rows.buckets
        ]
        return self.plan.lesson.scores(rows, outputs, self.code.metric)

    @torch.no_grad()
    def renew_norms(self, model: GraphModel, most: int = _NORM_SAMPLES) -> None:
        """Give batch norms the statistics of the user's own samples, with the present weights."""
        if not any(step.kind == "batch_norm" for step in self.anatomy.graph.steps):
            return
        seen, generator = 0, torch.Generator().manual_seed(0)
        for batch in self.rows["train"].batches(_SCORED_AT_ONCE, generator):
            if count(batch) > 1:
                model.momentum = count(batch) / (seen := seen + count(batch))
                with fast_arithmetic(self.device):
                    model.train().compute(
                        moved(batch, self.device), [*self.plan.lesson.taught.values()]
                    )
            if seen >= most:
                break
        model.eval().momentum = 0.1

    def _sample(self, most: int) -> Rows:
        if most not in self._samples:
            self._samples[most] = self.rows["validation"].sample(most)
        return self._samples[most]

    @cached_property
    def _samples(self) -> dict[int, Rows]:
        return {}

    @cached_property
    def _teacher(self) -> tuple[GraphModel, list[str]]:
        graph = replace(self.anatomy.graph, outputs=[*self.plan.lesson.taught.values()]).pruned()
        graph = folded(graph)
        return self._on_the_device(graph, copies=False), list(graph.outputs)

    def _on_the_device(self, graph: Graph, copies: bool) -> GraphModel:
        tensors = {
            name: tensor.to(self.device, copy=copies or name not in graph.parameters)
            for name, tensor in graph.tensors.items()
        }
        is_quicker = trains_channels_last(self.device)
        return GraphModel(
            replace(graph, tensors=tensors, is_channels_last=is_quicker), self.plan.signature
        )

    def for_use(self, graph: Graph) -> GraphModel:
        """Return the model that is timed and handed over."""
        graph = replace(folded(graph), is_channels_last=self.plan.is_channels_last)
        return GraphModel(graph, self.plan.signature)


def read_plan(folder: Path) -> Plan:
    return Plan.model_validate_json((folder / PLAN).read_bytes())
