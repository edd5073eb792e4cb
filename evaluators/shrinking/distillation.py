"""Teach a cut to answer as the original does."""

import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from evaluators.architectures.cut import Cut
from evaluators.errors import InputError
from evaluators.shrinking.graph import save_tensors
from evaluators.shrinking.lesson import FEATURES
from evaluators.shrinking.precision import fast_arithmetic
from evaluators.shrinking.rows import Batch, Rows, count, moved, taken
from evaluators.shrinking.workshop import Workshop
from evaluators.trainer.networks.seeding import seeded
from evaluators.trainer.training.augmentation import ShiftAndMirror

CHECKPOINT = "student.safetensors"
_RATE, _LEAST_SCALE = 0.008, 0.02
"""At its height, a step changes a tensor by about this share of its size. So one rate suits all."""
_STEPS_FOR_THE_RATE = 300
"""A shorter training could not settle again from so high a rate, and would undo the refit."""
_WARM_UP, _FIRST_STEPS, _DECAY = 0.05, 5, 0.8
_MOST_ROWS_TRAINED = 4096
"""A step on a larger vocabulary would take longer than all the rest."""
_PLAIN_EPOCHS = 1


class Distillation:
    """This is a cut's network with its optimiser, on the workshop's device."""

    def __init__(self, workshop: Workshop, cut: Cut) -> None:
        self._workshop, self.model = workshop, workshop.student(cut)
        tables = {step.source for step in workshop.anatomy.graph.steps if step.kind == "embedding"}
        for name, tensor in self.model.named_parameters():
            tensor.requires_grad_(name not in tables or len(tensor) <= _MOST_ROWS_TRAINED)
        self._trained = {n: t for n, t in self.model.named_parameters() if t.requires_grad}
        sizes = (float(t.detach().square().mean().sqrt()) for t in self._trained.values())
        # Tensors within a factor of two share a group, as each group costs a call.
        alike: dict[float, list[Tensor]] = {}
        for tensor, size in zip(self._trained.values(), sizes, strict=True):
            alike.setdefault(2.0 ** round(math.log2(max(size, _LEAST_SCALE))), []).append(tensor)
        groups = [{"params": tensors, "scale": scale} for scale, tensors in alike.items()]
        self._optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
        self._steps = 0
        axis = workshop.anatomy.dependencies.axis(workshop.plan.lesson.taught.get(FEATURES, ""))
        self._features = torch.from_numpy(workshop.cutter.kept(cut)[axis.units]) if axis else None

    def train(
        self, batches: Iterator[Batch], schedule: Iterable[float], steps: float, seed: int
    ) -> None:
        """Take a step for each place in a schedule, which runs from 0 to 1 in about so many."""
        rate = _RATE * min(steps / _STEPS_FOR_THE_RATE, 1) ** 0.5
        self.model.train()
        with seeded(seed, self._workshop.device), torch.enable_grad():
            for progress, batch in zip(schedule, batches, strict=False):
                self._optimizer.zero_grad()
                self._loss(batch).backward()  # type: ignore[no-untyped-call]
                self._steps += 1
                warmth = min(progress / _WARM_UP + 0.1, self._steps / _FIRST_STEPS, 1)
                for group in self._optimizer.param_groups:
                    group["lr"] = rate * group["scale"] * warmth * min((1 - progress) / _DECAY, 1)
                self._optimizer.step()
        self.model.eval()

    def _loss(self, batch: Batch) -> Tensor:
        workshop, lesson, code = self._workshop, self._workshop.plan.lesson, self._workshop.code
        if self._features is not None:
            batch = batch | {FEATURES: batch[FEATURES][:, self._features]}
        batch = moved(batch, workshop.device)
        if not code.step:
            with fast_arithmetic(workshop.device):
                found = self.model.compute(batch, [*lesson.taught.values()])
            return lesson.loss(dict(zip(lesson.taught, found, strict=True)), batch, code)
        loss = code.step(self.model, workshop.plan.as_given(batch))
        if not (isinstance(loss, Tensor) and loss.requires_grad):
            raise InputError(f"step must return the loss, with its gradient, not {loss!r:.60}")
        return loss.mean()

    def save(self, file: Path, **numbers: float) -> None:
        """Write what training has changed, with any numbers, or raise if it has diverged."""
        weights = dict(self.model.named_buffers()) | self._trained
        if not all(bool(tensor.isfinite().all()) for tensor in self._trained.values()):
            raise FloatingPointError("the distillation has diverged")
        tensors = {f"weights {name}": tensor for name, tensor in weights.items()}
        for name, tensor in self._trained.items():
            tensors |= {f"{k} {name}": v for k, v in self._optimizer.state.get(tensor, {}).items()}
        for name, number in (numbers | {"steps": self._steps}).items():
            tensors[f"number {name}"] = torch.tensor(number, dtype=torch.float64)
        save_tensors(tensors, file)

    @torch.no_grad()
    def restore(self, file: Path) -> dict[str, float]:
        """Load what `save` wrote, and return its numbers."""
        own, numbers = self.model.state_dict(keep_vars=True), {}
        for key, tensor in load_file(file).items():
            kind, name = key.split(" ")
            if kind == "number":
                numbers[name] = float(tensor)
            elif kind == "weights":
                own[name].copy_(tensor)
            else:  # a fused step pairs values by their places in memory
                like = own[name].new_empty(()) if kind == "step" else torch.empty_like(own[name])
                self._optimizer.state[own[name]][kind] = like.copy_(tensor)
        self._steps = int(numbers["steps"])
        return numbers


def lessons(workshop: Workshop, rows: Rows, seed: int, moves: bool = False) -> Iterator[Batch]:
    """Yield batches without end. With `moves`, images are shifted and mirrored, as planned."""
    generator, plan = torch.Generator().manual_seed(seed), workshop.plan
    for epoch in itertools.count():
        for batch in rows.batches(plan.batch_size, generator):
            if count(batch) < 2:  # which would upset a batch norm
                batch = taken(batch, torch.zeros(2, dtype=torch.long))
            if moves and epoch >= _PLAIN_EPOCHS and (plan.shift or plan.mirrors):
                batch = batch | {
                    "input_0": shifted(batch["input_0"], plan.shift, plan.mirrors, generator)
                }
            yield batch


def shifted(images: Tensor, shift: int, mirrors: bool, generator: torch.Generator) -> Tensor:
    change, stored = ShiftAndMirror(mirrors, shift), images.movedim(1, -1).contiguous()
    return change.apply(stored, *change.draw(len(images), generator)).movedim(-1, 1)
