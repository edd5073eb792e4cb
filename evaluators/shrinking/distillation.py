"""Teach a cut to answer as the original does."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file

from evaluators.architectures.cut import Cut
from evaluators.shrinking.graph import save_tensors
from evaluators.shrinking.lesson import FEATURES
from evaluators.shrinking.precision import fast_arithmetic
from evaluators.shrinking.rows import Batch, Rows, count, moved, taken
from evaluators.shrinking.variation import varied
from evaluators.shrinking.workshop import Workshop
from evaluators.trainer.networks.seeding import seeded
from evaluators.trainer.training.optimizers import orthogonalised

CHECKPOINT = "student.safetensors"
RATE = float(os.environ.get("RATE", 0.01))
MUON = float(os.environ.get("MUON", 0))
TEACH = float(os.environ.get("TEACH", 0.3))
_WARM_UP, _MOST_ROWS_TRAINED = 0.05, 4096
_KEPT_BYTES = 2**29


class Distillation:
    """This is a cut's network with its optimiser, on the workshop's device."""

    def __init__(self, workshop: Workshop, cut: Cut) -> None:
        self._workshop, self.cut = workshop, cut
        self.model = workshop.student(cut)
        graph = workshop.cutter.anatomy.graph
        tables = {step.source for step in graph.steps if step.kind == "embedding"}
        for name, tensor in self.model.named_parameters():
            # A step on a large vocabulary would take longer than all the rest.
            tensor.requires_grad_(name not in tables or len(tensor) <= _MOST_ROWS_TRAINED)
        self._trained = {n: t for n, t in self.model.named_parameters() if t.requires_grad}
        self._moments = {n: torch.zeros_like(t) for n, t in self._trained.items()}
        self._squares = {n: torch.zeros_like(t) for n, t in self._trained.items()}
        self._scales = [
            max(float(t.detach().square().mean().sqrt()), 0.02) for t in self._trained.values()
        ]
        self._steps = 0
        axis = workshop.cutter.anatomy.dependencies.axis(
            workshop.plan.lesson.taught.get(FEATURES, "")
        )
        self._features = (
            torch.from_numpy(workshop.cutter.kept(cut)[axis.units]) if axis else slice(None)
        )
        self._optimizer = torch.optim.Adam(
            [{"params": [t]} for t in self._trained.values()], betas=(0.9, 0.99), fused=True
        )

    def train(self, batches: Iterator[Batch], schedule: Iterable[float], seed: int) -> None:
        workshop, lesson, code = self._workshop, self._workshop.plan.lesson, self._workshop.code
        self.model.train()
        with seeded(seed, workshop.device), torch.enable_grad():
            for progress, batch in zip(schedule, batches, strict=False):
                if FEATURES in batch:
                    batch = batch | {FEATURES: batch[FEATURES][:, self._features]}
                batch = moved(batch, workshop.device)
                if code.step:
                    loss = code.step(self.model, workshop.plan.as_given(batch))
                else:
                    with fast_arithmetic(workshop.device):
                        found = self.model.compute(batch, [*lesson.taught.values()])
                    loss = lesson.loss(dict(zip(lesson.taught, found, strict=True)), batch, code)
                self._optimizer.zero_grad()
                loss.backward()
                self._steps += 1
                rate = (
                    RATE
                    * min(progress / _WARM_UP + 0.1, 1, self._steps / 5)
                    * min((1 - progress) / 0.8, 1)
                )
                for group, scale in zip(self._optimizer.param_groups, self._scales, strict=True):
                    group["lr"] = rate * scale
                if MUON:
                    self._muon(rate)
                self._optimizer.step()
        self.model.eval()

    @torch.no_grad()
    def _muon(self, rate):
        for (name, t), scale in zip(self._trained.items(), self._scales):
            if (
                t.grad is not None
                and t.dim() in (2, 4)
                and min(t.shape[:2]) >= 8
                and "embed" not in name
            ):
                mean = self._moments[name].lerp_(t.grad, 0.1)
                change = orthogonalised(t.grad.lerp(mean, 0.9).bfloat16())
                t.sub_(change, alpha=MUON * rate * scale * math.sqrt(max(len(t), t[0].numel())))
                t.grad = None

    def save(self, file: Path, **numbers: float) -> None:
        state = dict(self.model.named_buffers()) | self._trained
        tensors = {f"weights {name}": tensor for name, tensor in state.items()}
        tensors |= {
            f"number {name}": torch.tensor(value, dtype=torch.float64)
            for name, value in numbers.items()
        }
        save_tensors(tensors, file)

    def restore(self, file: Path) -> dict[str, float]:
        saved = load_file(file)
        weights = {k.split()[1]: t for k, t in saved.items() if k.startswith("weights ")}
        self.model.load_state_dict(weights, strict=False)
        return {k.split()[1]: float(t) for k, t in saved.items() if k.startswith("number ")}


def lessons(workshop: Workshop, rows: Rows, seed: int, varies: bool = False) -> Iterator[Batch]:
    """Yield batches without end. With `varies`, the original labels new ones for a share of the time.

    It begins once every sample has been seen, and each new batch is used a few times.
    """
    generator, size = torch.Generator().manual_seed(seed), workshop.plan.batch_size
    made: list[Batch] = []
    began, teaching = math.inf, 0.0
    while True:
        for batch in rows.batches(size, generator):
            if count(batch) < 2:  # which would upset a batch norm
                batch = taken(batch, torch.zeros(2, dtype=torch.long))
            yield batch
            if not (varies and TEACH) or began == math.inf:
                continue
            for _ in range(3):
                if teaching <= TEACH * ((now := time.monotonic()) - began):
                    new = workshop.taught(varied(batch, workshop.plan.signature, generator))
                    made.append(new | {"varied": torch.ones(count(new))})
                    del made[: -max(_KEPT_BYTES // sum(t.nbytes for t in new.values()), 1)]
                    teaching += time.monotonic() - now
                    yield made[-1]
                elif len(made) * size > len(rows) / 4:
                    yield made[int(torch.randint(len(made), (), generator=generator))]
        began = min(began, time.monotonic())
