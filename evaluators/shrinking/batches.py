"""Read the user's own batches, as they are, and set some samples aside."""

import hashlib
import inspect
import itertools
import random
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, SequentialSampler

from evaluators.errors import InputError, did_you_mean
from evaluators.shrinking.rows import Batch, Rows, count, taken
from evaluators.shrinking.signature import LABELS, Input, Signature, parameters_of
from evaluators.trainer.data.datasets import users_code

MOST_BYTES = 2**31
_LEAST_SAMPLES, _LEAST_READ = 12, 256
_HELD_OUT_SHARE = 0.08
_LABEL_KEYS = (LABELS, "label")
_Kind = inspect.Parameter


@dataclass(frozen=True)
class Form:
    """This says which tensors of a batch are the model's inputs, and which are labels."""

    signature: Signature
    container: Literal["tensor", "sequence", "mapping"]
    has_labels: bool

    @classmethod
    def of(cls, model: nn.Module, batch: object) -> Self:
        parameters = parameters_of(model)
        by_place = [p for p in parameters if p.kind <= _Kind.POSITIONAL_OR_KEYWORD]
        positions = [p.name for p in by_place]
        needed = max(sum(p.default is p.empty for p in by_place), 1)
        inputs, labels = _taken_apart(batch, needed)
        container: Literal["tensor", "sequence", "mapping"] = "sequence"
        if isinstance(batch, Mapping | Tensor | np.ndarray):
            container = "mapping" if isinstance(batch, Mapping) else "tensor"
        if not isinstance(inputs, Mapping):
            if any(p.kind == _Kind.VAR_POSITIONAL for p in parameters):
                positions += [f"argument {at + 1}" for at in range(len(positions), len(inputs))]
            if len(inputs) > len(positions):
                raise InputError(
                    f"a batch has {len(inputs)} inputs before its labels, but the model takes "
                    f"{len(positions)}. Give (inputs, labels), or dicts."
                )
            own = [Input(parameter=name) for name in positions[: len(inputs)]]
            signature = Signature(positions=positions, positional=len(own), inputs=own)
            return cls(signature, container, labels is not None)
        names = [p.name for p in parameters if p.kind != _Kind.VAR_KEYWORD]
        unknown = [key for key in inputs if key not in names]
        if len(unknown) == len(inputs) and by_place and by_place[0].default is _Kind.empty:
            own = [Input(parameter=positions[0], key=key) for key in inputs]  # it takes the dict
            return cls(
                Signature(positions=positions, positional=1, inputs=own),
                container,
                labels is not None,
            )
        if unknown and len(names) == len(parameters):
            raise InputError(
                f"the batches have {unknown[0]!r}, which the model does not take."
                + (did_you_mean(str(unknown[0]), names) or f' Leave it out, or call it "{LABELS}".')
            )
        own = [Input(parameter=key) for key in inputs]
        own += [Input(parameter=LABELS)] * (labels is not None and LABELS in names)
        return cls(
            Signature(positions=positions, positional=0, inputs=own), container, labels is not None
        )

    def columns(self, batch: object) -> Batch:
        """Copy a batch's tensors to the CPU, under their stored names."""
        wanted = [one for one in self.signature.inputs if one.name != LABELS]
        inputs, labels = _taken_apart(batch, len(wanted))
        names = [one.name for one in wanted]
        named = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=False))
        if named.keys() != set(names) or (labels is not None) != self.has_labels:
            raise InputError("the batches do not all hold the same things: make them alike")
        found = {f"input_{at}": _tensor(named[name], name) for at, name in enumerate(names)}
        found |= {LABELS: _tensor(labels, LABELS)} if self.has_labels else {}
        if len(sizes := {len(column) for column in found.values()}) > 1:
            raise InputError(
                f"a batch has tensors of {min(sizes)} and of {max(sizes)} rows. Each must have its "
                "samples along the first dimension."
            )
        return found


def _taken_apart(batch: object, needed: int) -> tuple[Mapping[str, Any] | Sequence[Any], Any]:
    """Return a batch's inputs, and its labels or None."""
    if isinstance(batch, Mapping):
        key = next((key for key in _LABEL_KEYS if key in batch), None)
        return {name: value for name, value in batch.items() if name != key}, batch.get(key)
    if not isinstance(batch, tuple | list):
        return [batch], None
    if 0 < len(batch) <= 2 and isinstance(batch[0], Mapping | tuple | list):
        return batch[0], batch[1] if len(batch) == 2 else None
    return (batch, None) if len(batch) <= needed else (batch[:-1], batch[-1])


def _tensor(values: object, name: str) -> Tensor:
    tensor = (
        torch.from_numpy(values.copy())
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
        else values
    )
    if not isinstance(tensor, Tensor) or not tensor.dim():
        raise InputError(
            f"{name} must be a tensor with a row for each sample of the batch, not {values!r:.60}. "
            "Give batches as the model takes them."
        )
    return tensor.detach().to("cpu", copy=True)


def batches_in(data: object) -> Iterable[Any]:
    """Return the data's batches, in a random order where that can be had.

    Reading may end early, and data is often sorted by class.
    """
    if isinstance(data, DataLoader) and type(data.sampler) is SequentialSampler and data.batch_size:
        settings = {"collate_fn": data.collate_fn, "num_workers": data.num_workers}
        return DataLoader(data.dataset, data.batch_size, shuffle=True, **settings)  # type: ignore[arg-type]
    if isinstance(data, Dataset):
        return batches_in(DataLoader(data, 64))
    if isinstance(data, Tensor | np.ndarray | Mapping):
        return [data]
    if isinstance(data, list | tuple):
        arrays = [batch for batch in data if isinstance(batch, Tensor | np.ndarray)]
        # Two batches of a list may differ in length, as texts do, but in nothing else.
        kinds = {(a.dtype, a.shape[1:] if isinstance(data, tuple) else a.ndim) for a in arrays}
        is_one_pair = len(data) == len(kinds) == 2
        return [data] if is_one_pair else random.Random(0).sample(list(data), len(data))
    if not isinstance(data, Iterable):
        raise InputError(f"data must be a DataLoader or a list of batches, not {data!r:.60}")
    return data


@dataclass(frozen=True)
class Reading:
    form: Form
    batches: list[Batch]
    digest: str
    """This is empty for data that is drawn anew each time, whatever the seed."""
    is_whole: bool


def read(
    data: object,
    model: nn.Module,
    seconds: float,
    number: int | None = None,
    form: Form | None = None,
) -> Reading:
    """Read one pass, or that `number` of batches, or what the seconds and the memory allow."""
    source, deadline = batches_in(data), time.monotonic() + seconds
    batches, size, samples, is_whole = list[Batch](), 0, 0, True
    with users_code("the data"):
        for batch in itertools.islice(source, number):
            form = form or Form.of(model, batch)
            batches.append(form.columns(batch))
            size, samples = (
                size + sum(c.nbytes for c in batches[-1].values()),
                samples + count(batches[-1]),
            )
            is_late = number is None and time.monotonic() > deadline and samples >= _LEAST_READ
            if is_late or size > MOST_BYTES:
                is_whole = False
                break
    if form is None or not samples:
        raise InputError("the data has no samples. A generator can be read only once: give a list.")
    is_repeatable = True
    if not isinstance(source, list | Iterator):
        with users_code("the data"):
            is_repeatable = _digest([form.columns(next(iter(source)))]) == _digest(batches[:1])
    return Reading(form, batches, _digest(batches) if is_repeatable else "", is_whole)


def _digest(batches: Sequence[Batch]) -> str:
    """The order of the samples does not count."""
    marks = np.sort(np.concatenate([_marks(batch) for batch in batches]))
    return hashlib.sha256(marks.tobytes()).hexdigest()[:16]


def _marks(batch: Batch) -> np.ndarray:
    """Hash each sample, without the zeros that may pad it."""
    columns = [
        column.contiguous().flatten().view(torch.uint8).reshape(len(column), -1).numpy()
        for column in batch.values()
    ]
    hashes = (
        hashlib.sha256(b"|".join(row.tobytes().rstrip(b"\0") for row in rows)).digest()[:8]
        for rows in zip(*columns, strict=True)
    )
    return np.frombuffer(b"".join(hashes), np.uint64)


def split(
    batches: Sequence[Batch], given: Mapping[str, Sequence[Batch]], most: Mapping[str, int]
) -> dict[str, Rows]:
    """Set aside each part that is not `given`, with up to its `most` samples.

    Copies of an input stay on one side, and those of a given part are not trained on.
    """

    def marks_of(some: Sequence[Batch]) -> list[np.ndarray]:
        return [_marks({n: c for n, c in batch.items() if n != LABELS}) for batch in some]

    marks, parts = marks_of(batches), {name: Rows.of(own) for name, own in given.items()}
    held = np.concatenate(
        [np.zeros(0, np.uint64), *(m for own in given.values() for m in marks_of(own))]
    )
    free = np.setdiff1d(np.concatenate(marks), held)
    if len(free) < _LEAST_SAMPLES:
        beside = " beside those that are held out" * bool(given)
        raise InputError(
            f"the data has {len(free)} different samples{beside}, and at least {_LEAST_SAMPLES} "
            "are needed. A few thousand do well."
        )

    def among(chosen: np.ndarray) -> Rows:
        masks = np.isin(np.concatenate(marks), chosen)
        each = np.split(masks, np.cumsum([len(own) for own in marks]))
        return Rows.of(taken(b, torch.from_numpy(m)) for b, m in zip(batches, each, strict=False))

    size = max(round(_HELD_OUT_SHARE * len(free)), min(len(free) // 4, 48))
    for name in sorted(most.keys() - given.keys()):
        chosen, free = np.split(free, [min(size, most[name])])
        parts[name] = among(chosen)
    return parts | {"train": among(free)}
