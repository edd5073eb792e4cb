"""Run an exported model on files, without running any code that its folder holds."""

import ast
import io
import json
import logging
import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch.export import ExportedProgram

from evaluators.errors import InputError
from evaluators.trainer.data import pictures
from evaluators.trainer.data.layout import ARRAYS, PICTURES, list_folder
from evaluators.trainer.data.npz import array_to_predict
from evaluators.trainer.data.preprocessing import Decoded, Preprocessing
from evaluators.trainer.data.settings import TaskName
from evaluators.trainer.export import CARD, CLASSES, PROGRAM
from evaluators.trainer.training.batches import for_torch
from evaluators.trainer.training.hardware import plain_float32
from evaluators.trainer.training.task import TASKS

INSIDE_THE_PROGRAM = "evoladder.json"
_BATCH_VALUES, _MOST_IN_A_BATCH = 2**21, 256


class InputRecord(BaseModel):
    """An exported program stores this, so that new files are read as its training data was."""

    task: TaskName
    preprocessing: Preprocessing


def _migrated(stored: str, shape: tuple[int, ...], folder: Path) -> InputRecord:
    """Bring the record of a model that any release exported up to date. The folder is not changed.

    Release 0.1.0 stored none, and named the scale of its images on the card. The next stored a flat
    one. Both read only a picture's first page, and laid all transparency on white.
    """
    if stored:
        record = json.loads(stored)
    else:
        has_bytes = "with bytes divided by 255" in (folder / CARD).read_text("utf-8")
        record = {"task": "classes", "values": "bytes" if has_bytes else "other"}
    if "preprocessing" not in record:
        older = {"pages": "first", "always_on_white": True} | record
        older |= {"channels": shape[0], "size": shape[1:]}
        older["depth"] = 8 if record["values"] == "bytes" else 16
        record = {"task": older.pop("task"), "preprocessing": older}
    return InputRecord.model_validate(record)


class Predictor:
    """Runs the model in an exported folder, and runs no code from that folder."""

    def __init__(self, folder: Path) -> None:
        inside = {INSIDE_THE_PROGRAM: ""}
        try:
            self.names: list[str] = json.loads((folder / CLASSES).read_bytes())
            program = _load_program(folder / PROGRAM, inside)
            (name,) = program.graph_signature.user_inputs
            (output,) = program.graph_signature.user_outputs
            values = {node.name: node.meta.get("val") for node in program.graph.nodes}
            self._shape, self._dtype = tuple(map(int, values[name].shape[1:])), values[name].dtype
            if len(self.names) != (width := values[output].shape[1]):
                raise ValueError(f"{CLASSES} has {len(self.names)} names, for {width} outputs")
            record = _migrated(inside[INSIDE_THE_PROGRAM], self._shape, folder)
            self.model = program.module()
        except Exception as error:  # torch has many ways to say that a file is damaged
            raise InputError(f"the model in {folder} cannot be loaded: {error!s:.300}") from error
        self.record = record
        self.task, self.preprocessing = TASKS[record.task], record.preprocessing

    def files_in(self, path: Path) -> list[Path]:
        """List a folder's inputs, at any depth. A file stands for itself."""
        if not path.is_dir():
            return [path]
        takes_pictures = self.preprocessing.inputs == "images"
        for kind in [PICTURES] * takes_pictures + [ARRAYS]:
            if found := list_folder(path, [], kind).all_images():
                return found
        raise InputError(f"{path} has no {'pictures' if takes_pictures else '.npy or .wav files'}")

    def outputs(self, files: Iterable[Path]) -> Iterator[tuple[str, np.ndarray | str]]:
        """Yield each input's name, with the model's outputs or else the reason why it has none."""
        size = min(max(_BATCH_VALUES // int(np.prod(self._shape)), 1), _MOST_IN_A_BATCH)
        batch: list[tuple[str, np.ndarray]] = []
        for file in files:
            for name, one in self._inputs(file):
                if not (self._dtype.is_floating_point or isinstance(one, str)):
                    one = "the model takes whole numbers" if (one % 1).any() else one
                if isinstance(one, str):
                    yield name, one
                    continue
                batch.append((name, one))
                if len(batch) == size:
                    yield from self._run(batch)
                    batch = []
        if batch:
            yield from self._run(batch)

    def _inputs(self, file: Path) -> Iterator[tuple[str, Decoded]]:
        try:
            if file.suffix.lower() == ".npz":
                yield from self._inputs_in(array_to_predict(file), str(file))
            elif file.suffix.lower() == ".npy":
                yield from self._inputs_in(np.load(file, "r"), str(file))
            else:
                yield str(file), self.preprocessing.read(file)
        except pictures.DECODING_ERRORS as error:
            yield str(file), pictures.why_unreadable(error)

    def _inputs_in(self, array: np.ndarray, name: str) -> Iterator[tuple[str, Decoded]]:
        """An array is one input if it can be, and otherwise a batch of them."""
        each_of = partial(self.preprocessing.each_of, where="it")
        try:
            (single,) = each_of(array[None])
        except InputError as as_one:
            try:
                next(each_of(np.atleast_1d(array)[:1]))
            except InputError as as_many:
                raise (as_many if array.ndim > len(self._shape) else as_one) from None
            yield from ((f"{name}[{row}]", one) for row, one in enumerate(each_of(array)))
        else:
            yield name, single

    def _run(self, batch: list[tuple[str, np.ndarray]]) -> Iterator[tuple[str, np.ndarray | str]]:
        names, inputs = zip(*batch, strict=True)
        stacked = for_torch(torch.from_numpy(np.stack(inputs))).to(self._dtype)
        try:
            with torch.no_grad(), plain_float32():
                outputs = self.model(stacked.contiguous())
        except IndexError as error:  # such as from a token that the model does not have
            if len(batch) == 1:
                yield names[0], f"the model cannot take it: {error}"
            else:
                yield from (row for one in batch for row in self._run([one]))
            return
        for name, row in zip(names, outputs.numpy(), strict=True):
            yield name, "the model gives NaN for it" if np.isnan(row).any() else row


_GRAPH, _SAMPLE_INPUTS = "models/model.json", "data/sample_inputs/model.pt"
_PAYLOADS = {
    "data/weights/model_weights_config.json": r"weight_\d+",
    "data/constants/model_constants_config.json": r"tensor_\d+",
}
"""These files list the tensors, whose own files have such names. Other names are of objects."""
_PLAIN_FILES = re.compile(
    r"archive_format|archive_version|byteorder|\.data/version|extra/[\w.]+"
    r"|data/weights/weight_\d+|data/constants/tensor_\d+"
)
_NAME = re.compile(r"[\w.+\-/ :,]*")
_QUOTED_KEYS = ("parameter_name", "buffer_name", "tensor_constant_name", "fqn", "a key")
_QUOTED_NAME = re.compile(r"""[^"'\\\n\r]*""")
_FILE_OPERATORS = re.compile(r"\.(from_file|save)\b")
_SYMBOL = re.compile(r"[a-z]+\d+|true|false|oo|int_oo")
_FUNCTION = re.compile(r"[A-Z][A-Za-z]*|floor|ceiling")
_ARITHMETIC = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Tuple, ast.keyword),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)


def _load_program(file: Path, extra_files: dict[str, str]) -> ExportedProgram:
    """Load a program and fill in `extra_files`. Raise ValueError if it needs a pickle or code.

    `torch.export.load` unpickles sample inputs, constants and weights, loads compiled libraries,
    and evaluates parts of the graph as Python. So it is only given a new archive, made of what is
    plain data in the old one.
    """
    if not zipfile.is_zipfile(file):
        raise ValueError(f"{file.name} is cut short")
    plain = io.BytesIO()
    with zipfile.ZipFile(file) as given, zipfile.ZipFile(plain, "w") as copy:
        # The files lie in one folder, of any name.
        entries = {name.partition("/")[2]: name for name in given.namelist()}
        for name, entry in entries.items():
            if _PLAIN_FILES.fullmatch(name):
                copy.writestr(f"model/{name}", given.read(entry))
        for name in (*_PAYLOADS, _GRAPH):
            if name not in entries:
                raise ValueError(f"{file.name} has no {name}")
            content = json.loads(given.read(entries[name]))
            if name in _PAYLOADS:
                _refuse_pickles(content["config"], _PAYLOADS[name])
            copy.writestr(f"model/{name}", json.dumps(_without_code(content)))
        copy.writestr(f"model/{_SAMPLE_INPUTS}", b"")
    plain.seek(0)
    logging.getLogger("torch.export").setLevel(logging.ERROR)  # it logs what it then raises
    return torch.export.load(plain, extra_files=extra_files)


def _refuse_pickles(payloads: dict[str, Any], file_name: str) -> None:
    for name, payload in payloads.items():
        if payload["use_pickle"] or not re.fullmatch(file_name, payload["path_name"]):
            raise ValueError(f"its {name!r:.60} is a pickle, which could run code")


def _without_code(value: Any, key: str = "") -> Any:
    """Return a part of the JSON without guards and metadata. torch writes names into source."""
    if key in ("guards_code", "metadata"):
        return type(value)()
    if isinstance(value, list):
        return [_without_code(item, key) for item in value]
    if isinstance(value, dict):
        return {_without_code(k, "a key"): _without_code(item, k) for k, item in value.items()}
    if isinstance(value, str) and not _is_data(value, key):
        raise ValueError(f"its graph holds {value!r:.80}, which could run as code")
    return value


def _is_data(text: str, key: str) -> bool:
    if key in ("as_string", "as_strings"):  # an operator's arguments, which torch quotes
        return True
    if key in _QUOTED_KEYS:  # the names of a user's layers, which torch only puts in quotes
        return bool(_QUOTED_NAME.fullmatch(text))
    if key == "expr_str":
        return _is_arithmetic(ast.parse(text, mode="eval"))
    if key in ("in_spec", "out_spec"):  # other containers are rebuilt by importing their modules
        return _is_plain_tree(json.loads(text)[1])
    return bool(_NAME.fullmatch(text)) and not (key == "target" and _FILE_OPERATORS.search(text))


def _is_plain_tree(tree: dict[str, Any]) -> bool:
    is_plain = tree["type"] in (None, "builtins.tuple", "builtins.dict")
    has_no_keys = tree["context"] in (None, "null", "[]")
    return is_plain and has_no_keys and all(map(_is_plain_tree, tree["children_spec"]))


def _is_arithmetic(node: ast.AST) -> bool:
    """Whether a tensor's size is a formula, as sympy prints them."""
    match node:
        case ast.Call(ast.Name("Symbol" | "Float"), [ast.Constant()], keywords):
            return all(map(_is_arithmetic, keywords))
        case ast.Call(ast.Name(name), arguments, keywords):
            is_known = bool(_FUNCTION.fullmatch(name))
            return is_known and all(map(_is_arithmetic, (*arguments, *keywords)))
        case ast.Name(name):
            return bool(_SYMBOL.fullmatch(name))
        case ast.Constant(value):
            return isinstance(value, int | float)
    return isinstance(node, _ARITHMETIC) and all(map(_is_arithmetic, ast.iter_child_nodes(node)))
