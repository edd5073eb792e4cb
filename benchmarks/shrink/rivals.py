"""What a user would do instead: Torch-Pruning's uniform cut, or the network's first blocks.

Each takes, at every resolution, its largest network that meets the speed-up when timed. Short
trainings choose among those, and the winner is distilled for the rest of the time. Their
convolutions run channels-last, as ours may, and their clock counts only their own CPU seconds.
"""

import copy
import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator

import torch
from torch import nn

from benchmarks.shrink import jobs
from benchmarks.shrink.jobs import DINO, MINILM, RESNET, Job

_SIDES = {RESNET: (96, 80, 64, 48), DINO: (112, 84, 70, 56), MINILM: (0,)}
_RATES = {RESNET: 2e-3, DINO: 1e-4, MINILM: 4e-4}
_CHOOSING, _TEMPERATURE, _LABELS_WEIGHT, _VALIDATION_BATCHES = 0.15, 2, 0.3, 5


class Resized(nn.Module):
    def __init__(self, network: nn.Module, side: int) -> None:
        super().__init__()
        self.network, self.side = network, side

    def forward(self, images):
        if images.shape[-1] != self.side:
            images = nn.functional.interpolate(images, self.side, mode="bilinear", antialias=True)
        return self.network(images)


@torch.no_grad()
def speedup(original: nn.Module, model: nn.Module, sample, rounds: int) -> float:
    """Time both in turn, and return the median ratio of the best of four runs."""

    def least(network):
        seconds = []
        for _ in range(4):
            began = time.perf_counter()
            jobs.logits(network, sample)
            seconds.append(time.perf_counter() - began)
        return min(seconds)

    return statistics.median(least(original.eval()) / least(model.eval()) for _ in range(rounds))


def first_blocks(job: Job) -> tuple[int, Callable[[int], nn.Module]]:
    """Return how many sizes there are, and a function that makes each, from the smallest."""
    model = job.model

    def make(number: int) -> nn.Module:
        cut = copy.deepcopy(model)
        if job.network != RESNET:
            encoder = cut.base_model.encoder
            encoder.layer = encoder.layer[: number + 1]
            return cut
        blocks = [*cut.layer1, *cut.layer2, *cut.layer3, *cut.layer4][: number + 1]
        head = nn.Linear(blocks[-1].bn2.num_features, cut.fc.out_features)
        stem = (cut.conv1, cut.bn1, cut.act1, cut.maxpool)
        return nn.Sequential(*stem, *blocks, cut.global_pool, cut.fc if number == 7 else head)

    return 8 if job.network == RESNET else model.config.num_hidden_layers, make


def uniformly_pruned(job: Job) -> tuple[int, Callable[[int], nn.Module]]:
    import torch_pruning

    sizes = 16 if job.network == RESNET else job.model.config.num_attention_heads
    sample = jobs.first_of(job.train[0])

    def make(number: int) -> nn.Module:
        cut = copy.deepcopy(job.model)
        named = dict(cut.named_modules())
        heads = {m: sizes for n, m in named.items() if n.endswith(("query", "key", "value"))}
        heads |= {m: sizes for n, m in named.items() if n.endswith(("q_proj", "k_proj", "v_proj"))}
        ignored = [cut.fc if job.network == RESNET else cut.classifier]
        if job.network == DINO:  # it cannot follow the residual stream into this head
            ends = ("projection", "o_proj", "fc2")
            ignored += [module for name, module in named.items() if name.endswith(ends)]
        loose = [p for n, p in cut.named_parameters() if n.endswith(("token", "lambda1", "dings"))]
        torch_pruning.pruner.BasePruner(
            cut,
            sample,
            torch_pruning.importance.GroupMagnitudeImportance(p=1),
            pruning_ratio=1 - (number + 1) / sizes,
            head_pruning_ratio=1 - (number + 1.01) / sizes,
            ignored_layers=ignored,
            forward_fn=jobs.logits,
            num_heads=heads,
            prune_num_heads=bool(heads),
            prune_head_dims=False,
            unwrapped_parameters=[(parameter, parameter.dim() - 1) for parameter in loose],
        ).step()
        return cut

    return sizes, make


RIVALS = {"torch-pruning": uniformly_pruned, "first-blocks": first_blocks}


def shrink(name: str, job: Job, aim: float, seconds: float) -> tuple[nn.Module, str]:
    """Return the rival's model, and what it is. If none is fast enough, it is the fastest."""
    deadline = time.process_time() + seconds
    with torch.no_grad(), jobs.in_bfloat16():
        taught = [(batch, jobs.logits(job.model, batch).float()) for batch in job.train]
    held_out, rest = job.train[:_VALIDATION_BATCHES], taught[_VALIDATION_BATCHES:]
    found = list(_candidates(RIVALS[name](job), job, aim))
    candidates = [pair for *pair, fits in found if fits] or [found[-1][:2]]
    for model, _ in candidates if candidates[1:] else ():
        _distil(model, rest, _RATES[job.network], _CHOOSING * seconds / len(candidates))
    model, note = max(candidates, key=lambda pair: jobs.accuracy(pair[0], held_out))
    _distil(model, taught, _RATES[job.network], deadline - time.process_time())
    return model, note


def _candidates(family, job: Job, aim: float) -> Iterator[tuple[nn.Module, str, bool]]:
    (sizes, make), sample, number = family, jobs.usual_sample(job), 0
    made = {}

    def at(number: int, side: int) -> nn.Module:
        made[number] = made.get(number) or make(number).to(memory_format=torch.channels_last)
        return Resized(made[number], side) if side else made[number]

    def fits(number: int, side: int) -> bool:
        return speedup(job.model, at(number, side), sample, 3) >= 0.97 * aim

    for side in _SIDES[job.network]:
        while number + 1 < sizes and fits(number + 1, side):
            number += 1
        note = f"size {number + 1} of {sizes}" + f" at {side} px" * bool(side)
        yield copy.deepcopy(at(number, side)), note, number > 0 or fits(0, side)


def _distil(model: nn.Module, taught, rate: float, seconds: float) -> None:
    trained = [p for name, p in model.named_parameters() if "word_embeddings" not in name]
    model.requires_grad_(False).train()
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
    optimizer = torch.optim.AdamW([p.requires_grad_() for p in trained], fused=True)
    began = time.process_time()
    epochs = (random.sample(taught, len(taught)) for _ in itertools.count())
    for batch, wanted in itertools.chain.from_iterable(epochs):
        if (progress := (time.process_time() - began) / seconds) >= 1:
            break
        shape = min(0.1 + 20 * progress, (1 + math.cos(math.pi * progress)) / 2)
        optimizer.param_groups[0]["lr"] = rate * shape
        with jobs.in_bfloat16():
            found = jobs.logits(model, jobs.augmented(batch)).float()
        soft = nn.functional.cross_entropy(found / _TEMPERATURE, (wanted / _TEMPERATURE).softmax(1))
        hard = nn.functional.cross_entropy(found, jobs.labels_of(batch))
        optimizer.zero_grad()
        (soft * _TEMPERATURE**2 + _LABELS_WEIGHT * hard).backward()
        optimizer.step()
