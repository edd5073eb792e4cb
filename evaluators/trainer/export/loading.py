"""Load an exported program without running any code that its file holds.

`torch.export.load` unpickles sample inputs, constants and weights, loads compiled libraries, and
evaluates parts of the graph as Python. So it is only given a new archive, made of what is plain
data in the old one.
"""

import ast
import io
import json
import logging
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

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


def load_program(file: Path, extra_files: dict[str, str]) -> ExportedProgram:
    """Load a program and fill in `extra_files`. Raise ValueError if it needs a pickle or code."""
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
