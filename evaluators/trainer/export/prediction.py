"""Run an exported model on files."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from evaluators.errors import InputError
from evaluators.trainer.export.files import CARD, CLASSES, PROGRAM
from evaluators.trainer.export.loading import load_program
from evaluators.trainer.export.preparation import INSIDE_THE_PROGRAM, Preparation
from evaluators.trainer.training.batches import for_torch
from evaluators.trainer.training.precision import plain_float32

_BATCH_VALUES, _MOST_IN_A_BATCH = 2**21, 256


class Predictor:
    def __init__(self, folder: Path) -> None:
        inside = {INSIDE_THE_PROGRAM: ""}
        try:
            self.names: list[str] = json.loads((folder / CLASSES).read_bytes())
            program = load_program(folder / PROGRAM, inside)
            if written := inside[INSIDE_THE_PROGRAM]:
                self.preparation = Preparation.model_validate_json(written)
            else:
                self.preparation = Preparation.from_card((folder / CARD).read_text("utf-8"))
            (name,) = program.graph_signature.user_inputs
            (output,) = program.graph_signature.user_outputs
            values = {node.name: node.meta.get("val") for node in program.graph.nodes}
            self._shape, self._dtype = tuple(map(int, values[name].shape[1:])), values[name].dtype
            if len(self.names) != (width := values[output].shape[1]):
                raise ValueError(f"{CLASSES} has {len(self.names)} names, for {width} outputs")
            self._model = program.module()
        except Exception as error:  # torch has many ways to say that a file is damaged
            raise InputError(f"the model in {folder} cannot be loaded: {error!s:.300}") from error

    def outputs(self, files: Iterable[Path]) -> Iterator[tuple[str, np.ndarray | str]]:
        """Each input's name, with the model's outputs or else why it has none."""
        size = min(max(_BATCH_VALUES // int(np.prod(self._shape)), 1), _MOST_IN_A_BATCH)
        batch: list[tuple[str, np.ndarray]] = []
        for file in files:
            for name, reading in self.preparation.read(file, self._shape):
                if not (self._dtype.is_floating_point or isinstance(reading, str)):
                    reading = "the model takes whole numbers" if (reading % 1).any() else reading
                if isinstance(reading, str):
                    yield name, reading
                    continue
                batch.append((name, reading))
                if len(batch) == size:
                    yield from self._run(batch)
                    batch = []
        if batch:
            yield from self._run(batch)

    def _run(self, batch: list[tuple[str, np.ndarray]]) -> Iterator[tuple[str, np.ndarray | str]]:
        names, inputs = zip(*batch, strict=True)
        stacked = for_torch(torch.from_numpy(np.stack(inputs))).to(self._dtype)
        try:
            with torch.no_grad(), plain_float32():
                outputs = self._model(stacked.contiguous())
        except IndexError as error:  # such as from a token that the model does not have
            if len(batch) == 1:
                yield names[0], f"the model cannot take it: {error}"
            else:
                yield from (row for one in batch for row in self._run([one]))
            return
        for name, row in zip(names, outputs.numpy(), strict=True):
            yield name, "the model gives NaN for it" if np.isnan(row).any() else row

    def columns(self, in_full: bool) -> list[str]:
        """`in_full` adds each class's or label's probability."""
        if self.preparation.task == "regression":
            return self.names
        chief = ["class", "probability"] if self.preparation.task == "classes" else ["labels"]
        return chief + [f"probability:{name}" for name in self.names] * in_full

    def cells(self, outputs: np.ndarray, in_full: bool) -> list[str | float]:
        if self.preparation.task == "regression":
            return [float(str(value)) for value in outputs]  # float32's own digits
        logits = torch.from_numpy(outputs).double()
        chief: list[str | float]
        if self.preparation.task == "classes":
            chances = [round(chance, 6) for chance in logits.softmax(0).tolist()]
            chief = [self.names[outputs.argmax()], chances[outputs.argmax()]]
        else:
            chances = [round(chance, 6) for chance in logits.sigmoid().tolist()]
            chief = [";".join(self.names[at] for at in np.flatnonzero(outputs > 0))]
        return chief + chances * in_full
