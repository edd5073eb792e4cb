"""Hash code and data as run directories of format 3 did, so that their first resume is checked."""

import ast
import dis
import itertools
import zlib
from pathlib import Path
from types import CodeType
from typing import Any

from evaluators.fingerprint import files
from evaluators.fingerprint.code import digest, nested, spelt
from evaluators.fingerprint.syntax import DEFINITIONS, is_main_guard

_MOST_ARRAY_BYTES, _MOST_FILE_BYTES, _MOST_FILES = 1 << 28, 1 << 23, 2000


def of_function(whole: CodeType) -> str:
    return digest(
        [
            (step.opname, spelt(step.argval) if step.opcode in dis.hasconst else step.argrepr)
            for code in nested(whole)
            for step in dis.get_instructions(code)
            if step.opname not in ("NOP", "EXTENDED_ARG")
        ]
    )


def of_script(path: Path, as_module: bool) -> str:
    if path.suffix != ".py":
        return digest(path.read_bytes())
    tree = ast.parse(path.read_bytes())
    tree.body = [node for node in tree.body if not (as_module and is_main_guard(node))]
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *DEFINITIONS)) and ast.get_docstring(node) is not None:
            del node.body[0]
    return digest(ast.dump(tree))


def of_value(value: Any) -> str:
    """Hash a number, a word or a plain array. Return "" for anything else."""
    if value is None or type(value) in (int, float, bool):
        return f"={value}"
    if type(value) is str and "/" not in value:
        return digest(value)
    is_plain = type(value).__name__ == "ndarray" and value.dtype.kind not in "OT"
    if is_plain and value.nbytes <= _MOST_ARRAY_BYTES:
        return digest(value.shape, str(value.dtype), zlib.crc32(value.tobytes()))
    return ""


def of_content(path: Path) -> str:
    found = [file for file in itertools.islice(files.walk(path), _MOST_FILES) if file.is_file()]
    sizes, stretch = [file.stat().st_size for file in found], _MOST_FILE_BYTES // max(len(found), 1)
    return digest(
        [
            (str(file.relative_to(path)), size, files.checksum(file, size, stretch))
            for file, size in zip(found, sizes, strict=True)
        ]
    )
