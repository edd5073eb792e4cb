"""Make a trained model faster, from Python."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluators.errors import InputError, did_you_mean
from evaluators.trainer.data.settings import DataSettings
from evo.core.importing import collecting_seldom
from evo.fit.clock import Clock
from evo.reports.run import Run, load
from evo.reports.wording import printable
from evo.shrinking.request import Limits, search_settings
from evo.store.directory import RunDirectory

if TYPE_CHECKING:
    from torch import Tensor, nn

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Shrunk:
    """This is what `shrink` returns."""

    model: "nn.Module"
    """It takes and returns what the original does, and is in evaluation mode on the same device."""
    speedup: float
    """It was so many times as fast as the original, when both were timed at the end."""
    latency_ms: float
    cut: str
    """This is its key among the cuts: the size of its images, and the width of each part."""
    scores: dict[str, float]
    """These are its scores on the test samples, which chose nothing."""
    original_scores: dict[str, float]
    folder: Path
    """The model's files and its card are here."""
    run: Run = field(repr=False)
    """This is the search."""
    front: list["Shrunk"] = field(default_factory=list, repr=False)
    """With no limit, these are models from all along the front, from the slowest."""


def shrink(
    model: "nn.Module | Callable[[], nn.Module] | PathLike",
    data: Any,
    speedup: float | None = None,
    *,
    max_latency: float | str | None = None,
    max_params: int | str | None = None,
    time: float | str = "10m",
    test: Any = None,
    validation: Any = None,
    runtime: str = "torch",
    batch_size: int = 1,
    int8: bool = True,
    metric: "Callable[[Tensor, Tensor], float] | None" = None,
    loss: "Callable[[Tensor, Tensor], Tensor] | None" = None,
    step: "Callable[[nn.Module, Any], Tensor] | None" = None,
    out: PathLike | None = None,
    onnx: bool = False,
    dir: PathLike | None = None,
    fresh: bool = False,
    seed: int = 0,
    workers: int | None = None,
    devices: Any = None,
    progress: bool = True,
    data_settings: dict[str, Any] | None = None,
) -> Shrunk:
    """Search for the part of a trained model that meets a limit and loses least, and train it.

    The same call goes on from where an earlier one stopped. The model is never changed.

    Args:
        model: an `nn.Module`, a function that returns one, or a folder from Hugging Face or `fit`.
        data: a DataLoader or a list of batches: tensors, (inputs, labels), or dicts with or
            without "labels". It may also be the path of what `fit` takes, or of a CSV of texts.
        speedup: how many times as fast it is to be. With no limit at all, a front is searched.
        max_latency: the most that a batch may take, in milliseconds or as in "5ms".
        max_params: the most parameters, as a number or as in "1m".
        time: how long the call may take, in seconds or as in "10m".
        test: data that the original was not trained on, for the final scores. By default some
            of `data` is set aside.
        validation: data to choose by, likewise.
        runtime: where it is timed: "torch", on the device where the model lies; "cuda"; or
            "onnx", for ONNX Runtime on the CPU.
        batch_size: it is timed on so many samples at once.
        int8: whether the search may choose int8, with ONNX Runtime.
        metric: `metric(outputs, labels)` to choose by, in place of the divergence from the
            original. Without labels it gets the original's outputs.
        loss: `loss(outputs, labels)`, which is added to the distillation's own.
        step: `step(model, batch)`, which returns the whole loss to train on.
        out: the folder to write. By default it is `shrink/model` in the run directory.
        onnx: whether to write model.onnx too.
        dir: the run directory. By default each model, limit and data have their own in `runs`.
        fresh: whether to set aside the search that the directory holds.
        seed: the search's seed.
        workers: processes to search with. By default there is one for each GPU, or else the
            search runs in this process, on torch's threads.
        devices: the GPUs to train on, such as [0, 2], or "cpu".
        progress: False for silence.
        data_settings: for files, keys such as `image_size` and `groups`, as under [evaluator].

    Raises:
        InputError: if the model or the data cannot be used, or no cut can meet the limit.
        SearchFailed: if the finished model misses the limit. The message says how near it came.
    """
    clock = Clock()
    limits = Limits.of(speedup, max_latency, max_params, runtime, batch_size, int8)
    settings = search_settings(time=time, seed=seed, workers=workers, devices=devices)
    clock.total, keys = settings.time or 0, data_settings or {}
    for key in keys.keys() - DataSettings.model_fields.keys():
        raise InputError(
            f"data_settings has no {key!r}.{did_you_mean(key, DataSettings.model_fields)}"
        )
    if step and loss:
        raise InputError("`step` returns the whole loss, so `loss` would have no effect: give one")
    with collecting_seldom():  # these load torch, so the refusals above come first
        from evaluators.shrinking.lesson import UsersCode
        from evo.shrinking.card import ORIGINAL, WRITTEN
        from evo.shrinking.flow import Shrinking
        from evo.shrinking.sources import open_source
        from evo.shrinking.writing import folder_in_front

    def say(text: str) -> None:
        if progress:
            print("\n".join(map(printable, text.splitlines())), file=sys.stderr, flush=True)

    source = open_source(model, {"train": data, "validation": validation, "test": test}, keys, say)
    shrinking = Shrinking(source, limits, UsersCode(loss, step, metric), settings, clock, onnx, say)
    directory = None if dir is None else RunDirectory.at(dir)
    members, folder = shrinking.run(
        directory, Path(out).expanduser().resolve() if out else None, fresh
    )
    run = load(shrinking.files.directory.path)
    front = [
        Shrunk(
            member.model.to(source.device),
            member.card.speedup,
            member.card.latency_ms[1],
            str(member.card.cut),
            dict(member.card.scores[WRITTEN]),
            dict(member.card.scores[ORIGINAL]),
            folder / folder_in_front(number, member),
            run,
        )
        for number, member in enumerate(members)
    ]
    return replace(front[0], folder=folder, front=front if limits.wants_a_front else [])


def load_model(folder: PathLike) -> "nn.Module":
    """Load a model that `shrink` wrote, as an `nn.Module` that can be trained on.

    Args:
        folder: the model's folder. No code and no pickle in it is run.
    """
    from evo.shrinking.sources import load_shrunk

    return load_shrunk(Path(folder).expanduser())
