"""Run an exported model on files."""

import json
import logging
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from evaluators.errors import InputError
from evaluators.export.files import CARD, CLASSES, PROGRAM
from evaluators.export.preparation import INSIDE_THE_PROGRAM, Preparation
from evaluators.training.batches import for_torch
from evaluators.training.precision import plain_float32

_BATCH_VALUES, _MOST_IN_A_BATCH = 2**21, 256


class Predictor:
    def __init__(self, folder: Path) -> None:
        inside = {INSIDE_THE_PROGRAM: ""}
        try:
            self.names: list[str] = json.loads((folder / CLASSES).read_bytes())
            if not zipfile.is_zipfile(folder / PROGRAM):
                raise ValueError(f"{PROGRAM} is cut short")
            logging.getLogger("torch.export").setLevel(logging.ERROR)  # it logs what it then raises
            program = torch.export.load(folder / PROGRAM, extra_files=inside)
            if written := inside[INSIDE_THE_PROGRAM]:
                self.preparation = Preparation.model_validate_json(written)
            else:
                self.preparation = Preparation.from_card((folder / CARD).read_text("utf-8"))
        except (OSError, ValueError, RuntimeError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"the model in {folder} cannot be loaded: {error!s:.300}") from error
        (name,) = program.graph_signature.user_inputs
        (node,) = (node for node in program.graph.nodes if node.name == name)
        self._shape = tuple(map(int, node.meta["val"].shape[1:]))
        self._model = program.module()

    def outputs(self, files: Iterable[Path]) -> Iterator[tuple[str, np.ndarray | str]]:
        """Each input's name, with the model's outputs or else why it cannot be read."""
        size = min(max(_BATCH_VALUES // int(np.prod(self._shape)), 1), _MOST_IN_A_BATCH)
        batch: list[tuple[str, np.ndarray]] = []
        for file in files:
            for name, reading in self.preparation.read(file, self._shape):
                if isinstance(reading, str):
                    yield name, reading
                    continue
                batch.append((name, reading))
                if len(batch) == size:
                    yield from self._run(batch)
                    batch = []
        if batch:
            yield from self._run(batch)

    def _run(self, batch: list[tuple[str, np.ndarray]]) -> Iterable[tuple[str, np.ndarray]]:
        names, inputs = zip(*batch, strict=True)
        with torch.no_grad(), plain_float32():
            outputs = self._model(for_torch(torch.from_numpy(np.stack(inputs))).contiguous())
        return zip(names, outputs.numpy(), strict=True)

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
