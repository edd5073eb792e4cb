"""Arithmetic with fewer digits: bfloat16 to train quickly, and int8 as ONNX Runtime has it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from evaluators.shrinking.dependencies import is_layer
from evaluators.shrinking.graph import Graph, Ref, Step


@contextmanager
def fast_arithmetic(device: torch.device) -> Iterator[None]:
    """Compute in bfloat16 where the hardware has it. Emulated, it would be slower."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    # On a CPU, the backward pass of fused attention in bfloat16 takes a third of a whole step.
    is_slow = is_native and device.type == "cpu" and torch.is_grad_enabled()
    attention = sdpa_kernel(SDPBackend.MATH) if is_slow else nullcontext()
    with torch.autocast(device.type, torch.bfloat16, enabled=is_native), attention:
        yield


def in_int8(graph: Graph) -> Graph:
    """Round each layer's weights by channel, and its inputs as a whole, to 255 levels."""
    tensors, steps = dict(graph.tensors), list[Step]()
    for step in graph.steps:
        if is_layer(step, graph):
            weight = tensors[name := step.args["weight"].name]
            unit = weight.abs().amax([*range(1, weight.dim())], keepdim=True) / 127 + 1e-30
            tensors[name] = (weight / unit).round() * unit
            steps += _rounding(Ref(step.source), f"{step.name} rounded")
            step = step.but(input=Ref(steps[-1].name))
        steps.append(step)
    return replace(graph, steps=steps, tensors=tensors)


def _rounding(value: Ref, name: str) -> Iterator[Step]:
    high, low, span, least, unit, levels, rounded = (Ref(f"{name} {n}") for n in range(7))
    program: list[tuple[Ref, str, tuple[Any, ...]]] = [
        (high, "max.default", (value,)),
        (low, "min.default", (value,)),
        (span, "sub.Tensor", (high, low)),
        (least, "clamp_min.default", (span, 1e-20)),
        (unit, "div.Tensor", (least, 255)),
        (levels, "div.Tensor", (value, unit)),
        (rounded, "round.default", (levels,)),
        (Ref(name), "mul.Tensor", (rounded, unit)),
    ]
    return (Step.of(result.name, f"aten.{op}", args, "") for result, op, args in program)
