"""What a cut learns from the original, and how its answers are scored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from pydantic import BaseModel
from torch import Tensor
from torch.nn import functional

from evaluators.errors import InputError
from evaluators.job import as_number
from evaluators.shrinking.anatomy import Anatomy
from evaluators.shrinking.dependencies import mixes_its_inputs
from evaluators.shrinking.rows import Batch, Rows, count
from evaluators.shrinking.signature import LABELS, Signature

DIVERGENCE, AGREEMENT, ACCURACY, METRIC = "divergence", "agreement", "accuracy", "metric"
FEATURES = "features"
_MOST_FEATURES = 4096
_TEMPERATURE, _LABELS_WEIGHT, _FEATURES_WEIGHT = 2.0, 0.5, 1.0
_IGNORED = -100
"""torch and Transformers mark a sample without a label so."""


@dataclass(frozen=True)
class UsersCode:
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    step: Callable[[torch.nn.Module, Any], Tensor] | None = None
    metric: Callable[[Tensor, Tensor], float] | None = None


class Lesson(BaseModel):
    """The stored samples have the original's results, in columns named as `taught` is."""

    taught: dict[str, str]
    """These are the steps whose results are learnt, by column. The main output comes first."""
    places: list[int]
    """The outputs among them are these of the tensors that the model returns."""
    variances: dict[str, float] = {}
    classes: Literal["logits", "probabilities"] | None = None
    """This says in what form the main output scores classes, if it is known to."""
    mask: str | None = None
    """This column marks the tokens that count, where the main output has a row for each."""
    has_labels: bool = False
    """This says whether each sample has one class as its label."""
    trusts_labels: bool = False
    """Labels that the original does not predict are taken to be numbered in another way."""

    @classmethod
    def of(cls, anatomy: Anatomy, signature: Signature, example: Batch) -> Self:
        graph, shapes, paths = anatomy.graph, anatomy.shapes, signature.returns.paths()
        values = graph.values({column: example[column] for column in graph.inputs})
        places = [
            at
            for at, name in enumerate(graph.outputs)
            if values[name].is_floating_point() and shapes[name][:1] == (count(example),)
        ]
        if not places:
            raise InputError("the model returns no tensor of floats with a row for each sample")
        places.sort(key=lambda at: paths[at] not in ("logits", "out"))
        taught = {f"output_{n}": graph.outputs[at] for n, at in enumerate(places)}
        main, needed = values[taught["output_0"]], graph.needed_for([taught["output_0"]])
        layers = [s for s in graph.steps if s.name in needed and mixes_its_inputs(s, graph)]
        if layers and layers[-1].source in graph.by_name:
            shape = shapes[source := layers[-1].source]
            is_a_row = shape[0] == count(example) and shape[1] == values[source][0].numel()
            if is_a_row and shape[1] <= _MOST_FEATURES and anatomy.block_around([source]) is None:
                taught[FEATURES] = source
        lesson = cls(taught=taught, places=places)
        labels, scored = example.get(LABELS), _classes_last(main).shape
        are_whole = labels is not None and not labels.is_floating_point()
        is_named = paths[places[0]].endswith("logits") and (labels is None or are_whole)
        are_classes = labels is not None and are_whole and labels.shape == scored[:-1]
        if (are_classes or is_named) and main.dim() > 1 and scored[-1] > 1:
            sums = _classes_last(main).sum(-1)
            is_normalised = main.min() >= 0 and torch.allclose(sums, torch.ones(()), atol=1e-3)
            lesson.classes = "probabilities" if is_normalised else "logits"
            lesson.has_labels = are_classes and main.dim() == 2
        for column, one in zip(signature.columns, signature.inputs, strict=True):
            if one.name == "attention_mask" and example[column].shape == main.shape[:-1]:
                lesson.mask = column
        return lesson

    def settle(self, rows: Rows) -> None:
        """Take the scale of each column, and what the labels are worth, from taught samples."""
        for column in self.taught:
            values = torch.cat([_classes_last(b[column]).flatten(0, -2) for b in rows.buckets])
            if not values.isfinite().all():
                raise InputError("the model gives NaN or infinity for some of the data")
            spread = values.var(0, correction=0).mean() + 1e-6 * values.square().mean()
            self.variances[column] = float(spread) + 1e-20
        if self.has_labels:
            classes = rows.buckets[0]["output_0"].shape[1]
            labels = torch.cat([bucket[LABELS] for bucket in rows.buckets])
            if wrong := labels[
                (labels != _IGNORED) & ((labels < 0) | (labels >= classes))
            ].tolist():
                raise InputError(
                    f"the data has the label {wrong[0]}, but the model's classes are 0 to "
                    f"{classes - 1}. Number the labels as the model does, or leave them out."
                )
            accuracy = self.scores(rows, [b["output_0"] for b in rows.buckets]).get(ACCURACY, 0)
            self.trusts_labels = accuracy / 100 > 1 / classes + 0.1

    @property
    def outputs(self) -> dict[str, str]:
        return {column: name for column, name in self.taught.items() if column != FEATURES}

    def loss(self, found: Mapping[str, Tensor], batch: Batch, code: UsersCode) -> Tensor:
        """Return the loss to train on. The batch's features must be those that the cut has kept."""
        main = found["output_0"].float()
        loss = self._divergence(main, batch, _TEMPERATURE) * _TEMPERATURE**2
        for column in found.keys() - {"output_0"}:
            error = functional.mse_loss(found[column].float(), batch[column])
            loss = loss + _FEATURES_WEIGHT * error / self.variances[column]
        if code.loss:
            return loss + code.loss(main, batch.get(LABELS, batch["output_0"])).mean()
        if self.trusts_labels:
            errors = functional.cross_entropy(
                self._logits(main), batch[LABELS].long(), reduction="none"
            )
            return loss + _LABELS_WEIGHT * errors.mean()
        return loss

    def scores(
        self,
        rows: Rows,
        outputs: Sequence[Tensor],
        metric: Callable[[Tensor, Tensor], float] | None = None,
    ) -> dict[str, float]:
        """Score the main outputs, of which there is a tensor for each bucket."""
        kept = ("output_0", LABELS, self.mask)
        joined = Rows.of(
            {"found": found, **{name: bucket[name] for name in kept if name in bucket}}
            for bucket, found in zip(rows.buckets, outputs, strict=True)
        )
        totals: dict[str, float] = {}
        for batch in joined.buckets:
            for name, value in self._scores(batch["found"], batch, metric).items():
                totals[name] = totals.get(name, 0) + value * count(batch) / len(joined)
        return totals

    def _scores(
        self, found: Tensor, batch: Batch, metric: Callable[[Tensor, Tensor], float] | None
    ) -> dict[str, float]:
        scores = {DIVERGENCE: max(float(self._divergence(found, batch)), 0)}
        if self.classes:
            answers, wanted = (_classes_last(t).argmax(-1) for t in (found, batch["output_0"]))
            scores[AGREEMENT] = 100 * float(self._mean((answers == wanted).float(), batch))
            if self.has_labels and (known := batch[LABELS] != _IGNORED).any():
                scores[ACCURACY] = 100 * float((answers == batch[LABELS])[known].double().mean())
        if metric:
            given = metric(found.clone(), batch.get(LABELS, batch["output_0"]).clone())
            scores[METRIC] = as_number("what the metric returns", given)
        return scores

    def _divergence(self, found: Tensor, batch: Batch, temperature: float = 1) -> Tensor:
        """This is Kullback and Leibler's for classes, and else the relative squared error."""
        wanted = batch["output_0"]
        if not self.classes:
            errors = _classes_last(found - wanted).square().mean(-1) / self.variances["output_0"]
            return self._mean(errors, batch) / temperature**2
        own, original = ((self._logits(t) / temperature).log_softmax(-1) for t in (found, wanted))
        return self._mean((original.exp() * (original - own)).sum(-1), batch)

    def _logits(self, outputs: Tensor) -> Tensor:
        outputs = _classes_last(outputs)
        return (outputs + 1e-9).log() if self.classes == "probabilities" else outputs

    def _mean(self, values: Tensor, batch: Batch) -> Tensor:
        if self.mask is None:
            return values.mean()
        return (values * batch[self.mask]).sum() / batch[self.mask].sum().clamp(min=1)


def _classes_last(outputs: Tensor) -> Tensor:
    """A map over an image has its channels first, and anything else has them last."""
    if outputs.dim() == 1:
        return outputs[:, None]
    return outputs.movedim(1, -1) if outputs.dim() > 3 else outputs
