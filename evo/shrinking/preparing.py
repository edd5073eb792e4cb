"""Before the search: trace the model, let it label the data, and measure what sizes the search."""

import itertools
import math
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from evaluators.architectures.cut import LATENCY, PARAMS, Cut, CutTable
from evaluators.errors import InputError
from evaluators.shrinking.anatomy import Anatomy
from evaluators.shrinking.batches import MOST_BYTES, Reading, split
from evaluators.shrinking.calibration import Calibration, calibrate
from evaluators.shrinking.costs import CostModel
from evaluators.shrinking.cutting import parts_of
from evaluators.shrinking.distillation import Distillation, lessons, shifted
from evaluators.shrinking.lesson import DIVERGENCE, Lesson, UsersCode
from evaluators.shrinking.rows import Batch, Rows, count
from evaluators.shrinking.signature import LABELS, Signature
from evaluators.shrinking.timing import Stopwatch
from evaluators.shrinking.tracing import completed, is_close, traced
from evaluators.shrinking.workshop import EXAMPLE_ROWS, Plan, Workshop
from evo.fit.clock import Clock
from evo.shrinking.request import Limits
from evo.spaces.builtin.cuts import Cuts

EPOCHS, RUNGS, PROXY_RATIO = 9, (1, 3, 9), 1 / 3
MARGIN = 0.945
"""Cuts aim at this share of the time that they may take, as no two timings agree exactly."""
# These are the most that each step may take of the time.
_TEACHING, _TESTING, _CALIBRATING, _TIMING = 0.2, 0.025, 0.035, 0.025
_SEARCHING, _SEARCHING_A_FRONT = 0.33, 0.45
"""The search has this share of what the preparation leaves."""
_MOST_TESTED, _MOST_VALIDATED, _LEAST_HELD_OUT = 1000, 512, 48
_MOST_CALIBRATED, _MOST_TIMED, _MOST_UNIFORM = 2048, 24, 8
_PROXIES_A_TRAINING, _PROXIES_SHARE = 20, PROXY_RATIO / (1 + PROXY_RATIO)
_SECONDS_A_TRAINING, _TRAININGS = 16, (3.5, 40)
_TRIED_MOVES, _HARMLESS = 32, 0.25
"""A move is harmless if it changes the outputs by less than this share of their variance."""
_STARTING_SECONDS = 3
"""A worker takes about this long to import torch."""
_BATCH_SIZE, _BATCH_VALUES = 32, 2**23


def opened(
    model: nn.Module,
    readings: Mapping[str, Reading],
    code: UsersCode,
    device: torch.device,
    clock: Clock,
) -> Workshop:
    """Trace the model, split the data, and have the original answer it. It cannot cut yet."""
    form, batches = readings["train"].form, readings["train"].batches
    everything = Rows.of(batch for reading in readings.values() for batch in reading.batches)
    example = everything.typical(EXAMPLE_ROWS)
    _refuse_what_fails(model, form.signature, example)
    began = clock.spent
    graph, signature = traced(model, _with_shapes(form.signature, everything), example)
    tracing_seconds = clock.spent - began
    for bucket in everything.buckets:
        _refuse_other_shapes(signature, bucket)
    anatomy = Anatomy(graph, example := completed(signature, example))
    signature.resizes = len(anatomy.sizes) > 1
    values = sum(column[0].numel() for column in example.values())
    plan = Plan(
        signature=signature,
        given=list(batches[0]),
        form=form.container,
        lesson=Lesson.of(anatomy, signature, example),
        tracing_seconds=tracing_seconds,
        batch_size=max(min(_BATCH_SIZE, _BATCH_VALUES // values), 4),
    )
    workshop = Workshop(plan, anatomy, {}, {}, code, device)
    pace = _pace(lambda batch: workshop.taught(completed(signature, batch), True), everything)
    affordable = max(int(_TESTING * clock.total / pace), _LEAST_HELD_OUT)
    # Validation samples are answered in fast arithmetic, and are trained on in the end.
    most = {
        "test": min(affordable, _MOST_TESTED),
        "validation": min(3 * affordable, _MOST_VALIDATED),
    }
    given = {part: reading.batches for part, reading in readings.items() if part != "train"}
    parts = split(batches, given, most)
    parts |= {part: parts[part].sample(4 * most[part]) for part in given}
    if mask := _needless_padding(workshop, example):
        parts |= {
            part: parts[part].unpadded(mask, signature.token_columns)
            for part in ("train", "validation")
        }
    deadline = time.monotonic() + _TEACHING * clock.total
    workshop.rows = {
        part: _taught(
            workshop, parts[part], part == "test", deadline if part == "train" else math.inf
        )
        for part in ("test", "validation", "train")
    }
    plan.testing_seconds = pace * len(workshop.rows["test"]) / 2
    plan.lesson.settle(workshop.rows["train"])
    plan.shift, plan.mirrors = _harmless_moves(workshop)
    return workshop


def _harmless_moves(workshop: Workshop) -> tuple[int, bool]:
    """Return how far images can be shifted, and whether mirrored, and get the same answers."""
    batch = workshop.rows["train"].typical(_TRIED_MOVES)
    images, outputs = batch["input_0"], workshop.plan.lesson.outputs
    is_an_image = (
        images.dim() == 4
        and images.is_floating_point()
        and len(workshop.plan.signature.inputs) == 1 + (LABELS in workshop.plan.signature.columns)
    )
    if not is_an_image or any(batch[column].dim() > 2 for column in outputs):
        return 0, False

    def is_harmless(changed: Tensor) -> bool:
        found, variances = (
            workshop.taught(batch | {"input_0": changed}),
            workshop.plan.lesson.variances,
        )
        return all(
            (found[c] - batch[c]).square().mean() < _HARMLESS * variances[c] for c in outputs
        )

    shift = min(images.shape[2:]) // 12
    moved = shifted(images, shift, False, torch.Generator().manual_seed(0))
    return shift * is_harmless(moved), is_harmless(images.flip(-1))


def _refuse_what_fails(model: nn.Module, signature: Signature, example: Batch) -> None:
    try:
        with torch.no_grad():
            signature.call(model, example)
    except Exception as error:
        given = zip(signature.columns, signature.inputs, strict=True)
        inputs = ", ".join(
            f"{i.name} {list(example[c].shape)} {example[c].dtype}" for c, i in given
        )
        raise InputError(
            f"the model fails on a batch of the data ({inputs}): {type(error).__name__}: "
            f"{error!s:.300}\nGive batches as the model takes them."
        ) from error


def _with_shapes(signature: Signature, rows: Rows) -> Signature:
    """A size may change if it does in the data, or is the length of a row of tokens."""
    inputs = []
    for column, one in zip(signature.columns, signature.inputs, strict=True):
        tensors = [bucket[column] for bucket in rows.buckets]
        sizes = [set(own) for own in zip(*(tensor.shape for tensor in tensors), strict=False)]
        are_tokens = tensors[0].dim() == 2 and not tensors[0].is_floating_point()
        shape = [None if len(own) > 1 or are_tokens else min(own) for own in sizes[1:]]
        inputs.append(one.model_copy(update={"shape": [None, *shape]}))
    return signature.model_copy(update={"inputs": inputs})


def _refuse_other_shapes(signature: Signature, batch: Batch) -> None:
    try:
        signature.bind(*signature.arguments(batch))
    except ValueError:
        shapes = ", ".join(str(list(column.shape[1:])) for column in batch.values())
        raise InputError(
            f"the model can be traced for one size only, and some samples have another: {shapes}. "
            "Bring them all to one size."
        ) from None


def _needless_padding(workshop: Workshop, example: Batch) -> str | None:
    """Return the column of the attention mask, if the model is seen to ignore what it hides."""
    signature = workshop.plan.signature
    for column, one in zip(signature.columns, signature.inputs, strict=True):
        if (
            one.name == "attention_mask"
            and one.shape == [None, None]
            and column in workshop.plan.given
        ):
            mask = example[column].clone()
            mask[:, :3], mask[:, 3:] = 1, 0
            padded = Rows([example | {column: mask}])
            with suppress(RuntimeError, IndexError):
                short = padded.unpadded(column, signature.token_columns).buckets
                found, wanted = (workshop.taught(b[0], True) for b in (short, padded.buckets))
                is_shorter = len(short) == 1 and short[0][column].shape != mask.shape
                is_same = all(is_close(found[c], wanted[c]) for c in workshop.plan.lesson.taught)
                return column if is_shorter and is_same else None
    return None


def _pace(work: Callable[[Batch], object], rows: Rows) -> float:
    """Return the seconds that a sample takes. The first call also warms up."""
    batch, paces = rows.typical(8), []
    for _ in range(2):
        began = time.perf_counter()
        work(batch)
        paces.append((time.perf_counter() - began) / count(batch))
    return min(paces)


def _taught(workshop: Workshop, rows: Rows, is_exact: bool, deadline: float) -> Rows:
    """Samples for which there is no time, or no room, are left out."""
    done, size, plan = list[Batch](), 0, workshop.plan
    for batch in rows.batches(2 * plan.batch_size, torch.Generator().manual_seed(0)):
        done.append(workshop.taught(completed(plan.signature, batch), is_exact))
        size += sum(done[-1][column].nbytes for column in plan.lesson.taught)
        if size > MOST_BYTES / 2 or (time.monotonic() > deadline and len(done) >= 4):
            break
    return Rows.of(done)


@dataclass
class Sizing:
    """This measures the cuts of a workshop, and completes its plan."""

    workshop: Workshop
    stopwatch: Stopwatch
    limits: Limits
    clock: Clock

    def run(self, seed: int, workers: int) -> None:
        plan, rng = self.workshop.plan, random.Random(seed)
        plan.table = self._table(self._calibration(), rng)
        family = Cuts(plan.table)
        if not family.is_feasible:
            raise self._out_of_reach(family.smallest, plan.table)
        if self.limits.wants_a_front or not needs_no_cut(plan.table):
            self._schedule(family, rng, workers)

    def _calibration(self) -> Calibration:
        workshop, lesson = self.workshop, self.workshop.plan.lesson
        outputs = {name: lesson.variances[column] for column, name in lesson.outputs.items()}
        rows, generator = workshop.rows["train"], torch.Generator().manual_seed(1)
        size = workshop.plan.batch_size
        batches = itertools.islice(rows.batches(size, generator), _MOST_CALIBRATED // size)
        seconds = _CALIBRATING * self.clock.total
        found = calibrate(workshop.anatomy, outputs, batches, seconds, workshop.device)
        workshop.statistics = found.statistics
        return found

    def _table(self, calibration: Calibration, rng: random.Random) -> CutTable:
        """Time some cuts near the limit, each drawn by what the earlier ones have shown."""
        workshop, stopwatch, anatomy = self.workshop, self.stopwatch, self.workshop.anatomy
        sample = workshop.rows["test"].typical(self.limits.batch_size)
        costs = CostModel(anatomy, parts_of(anatomy, calibration), sample, self.limits.int8)
        share, original = self.limits.share(stopwatch.original_ms), stopwatch.original_ms
        limits = {LATENCY: share and MARGIN * share * original, PARAMS: self.limits.params}
        deadline = time.monotonic() + _TIMING * self.clock.total
        cut, first, scale = costs.table(limits).whole, None, original
        stopwatch.choose_layout(
            cut._replace(widths=tuple(p.widths[len(p.widths) // 2] for p in costs.parts))
        )
        for number in range(_MOST_TIMED):
            run = stopwatch.of_cut(cut)
            milliseconds = scale * stopwatch.share(
                run, 0.05 if first else 0.2 + 0.6 * number, first
            )
            costs.learn(cut, milliseconds)
            if number == 1:  # the rest are timed beside this one, which is quicker
                first, scale = run, milliseconds
            if time.monotonic() > deadline and number >= 2 + self.limits.int8:
                break
            family = Cuts(costs.table(limits))
            draws = (
                [family.sample(rng) for _ in range(4)] if family.is_feasible else [family.smallest]
            )
            cut = min(draws, key=lambda cut: cut.int8 != bool(number % 2))
        return costs.table(limits)

    def _out_of_reach(self, smallest: Cut, table: CutTable) -> InputError:
        share = self.stopwatch.share(self.stopwatch.of_cut(smallest), 0.3)
        whole = self.workshop.anatomy.dependencies.whole
        return InputError(
            f"no cut of this model meets the limit. The smallest is {1 / share:.2f} times as fast, "
            f"takes {share * self.stopwatch.original_ms:.3g} ms in {self.stopwatch.place}, and has "
            f"{table.estimates(smallest)[PARAMS]:,.0f} parameters. Ask for less, or give the "
            "batch size that you run it with."
            + "".join(f"\n  {name} stays whole: {why}" for name, why in [*whole.items()][:5])
        )

    def _schedule(self, family: Cuts, rng: random.Random, workers: int) -> None:
        """Size the proxy, the validation and the epochs to the search's share of the time."""
        workshop, plan = self.workshop, self.workshop.plan
        share = _SEARCHING_A_FRONT if self.limits.wants_a_front else _SEARCHING
        plan.search_seconds = max(share * self.clock.left, 1)
        work = workers * plan.search_seconds
        plan.search_seconds += (_STARTING_SECONDS + plan.tracing_seconds) * (workers > 1)
        trainings = min(max(work / _SECONDS_A_TRAINING, _TRAININGS[0]), _TRAININGS[1])
        trial = Distillation(workshop, family.sample(rng))
        batches, seconds = lessons(workshop, workshop.rows["train"], 0), []
        for _ in range(4):
            began = time.perf_counter()
            trial.train(batches, [0.0], 1, 0)
            seconds.append(time.perf_counter() - began)
        step = plan.step_seconds = min(seconds[1:])
        sample = step / 3 / plan.batch_size  # a forward pass is a third of a step
        epoch = (1 - _PROXIES_SHARE) * work / trainings / EPOCHS
        proxy = _PROXIES_SHARE * work / trainings / _PROXIES_A_TRAINING
        plan.proxy_samples = max(int(proxy / sample), _LEAST_HELD_OUT)
        plan.validation_samples = max(int(epoch / 4 / sample), 2 * _LEAST_HELD_OUT)
        plan.steps_an_epoch = max(round(0.7 * epoch / step), 1)
        if not self.limits.wants_a_front and (uniform := family.uniform()):
            some = uniform[:: math.ceil(len(uniform) / _MOST_UNIFORM) | 1]
            plan.uniform = str(min(some, key=lambda cut: workshop.proxy(cut)[DIVERGENCE]))


def needs_no_cut(table: CutTable) -> bool:
    """Say whether the whole graph meets the limits, as it may by being leaner than the original."""
    estimates = table.estimates(table.whole)
    return all(estimates[name] <= (cost.limit or math.inf) for name, cost in table.costs.items())
