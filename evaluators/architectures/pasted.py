"""Architectures as other programs print them, rewritten in our notations.

What is in none of these forms is passed on as it is, for the notation's parser to judge.
"""

import re
from collections.abc import Sequence

from evaluators.architectures import darts, nb201, notation
from evaluators.errors import InputError

MAX_LENGTH = 10_000

_EDGE = re.compile(r"""[(\[]["']([^"']*)["'],(\d+)[)\]]""")
_GENOTYPE_FIELD = re.compile(r"""(normal_concat|reduce_concat|normal|reduce)["']?[=:]""")
_DARTS_FIELDS = {"normal": "normal", "reduction": "reduce"}
_NB101_CONSTANTS = {"conv3x3": "conv3x3-bn-relu", "conv1x1": "conv1x1-bn-relu"}


def bare(given: object) -> str:
    """Return the text without whitespace, comments, Markdown's escapes and the quotes around it.

    A list, dict or named tuple is read as it prints.
    """
    if not isinstance(given, str | list | tuple | dict):
        raise InputError(f"an architecture must be text, not {given!r:.80}.")
    text = given if isinstance(given, str) else repr(given)
    if len(text) > MAX_LENGTH:
        raise InputError(f"an architecture may have at most {MAX_LENGTH:,} characters.")
    return "".join(re.sub(r"#.*", "", text).split()).replace("\\", "").strip("\"'`")


def nb201_cell(given: object) -> str:
    """Read a cell from the benchmark's `Structure(4 nodes with ...)`, or its lists of edges."""
    text = bare(given)
    if structure := re.fullmatch(r"\w*Structure\(4nodeswith(.*)\)", text):
        return structure[1]
    if edges := _edges(text):
        return notation.format_nodes([edges[:1], edges[1:3], edges[3:]])
    if re.fullmatch(r"[(\[]\d(,\d){5}[)\]]", text):
        cell = nb201.from_naslib([int(digit) for digit in text[1:-1].split(",")])
        raise InputError(
            f"{text} is ambiguous, as each library numbers edges and operations in its own way. "
            f"If the numbers are NASLib's, write {cell}"
        )
    return text


def nb101_cell(given: object) -> str:
    """Read a cell from a matrix and its operations, as in `ModelSpec(...)` or a query's answer."""
    text = bare(given)
    matrix = re.search(r"\[(?:\[[\d,.]+\],?)+\]", text)
    listed = re.search(r"""\[(["']?input\b[^\]]*)\]""", text, re.IGNORECASE)
    if not matrix or not listed:
        return text
    digits = re.sub(r"\.0(?=[],])|[][,.]", "", matrix[0])
    names = [name.strip("\"'").lower() for name in listed[1].split(",") if name]
    return f"{digits}:{'+'.join(_NB101_CONSTANTS.get(name, name) for name in names)}"


def darts_network(given: object) -> tuple[str | None, str]:
    """Return the depth, if given, and `normal:reduction`, also from `[depth:]Genotype(...)`."""
    text = bare(given)
    prefix = re.match(r"(\d+):", text)
    depth, cells = (prefix[1], text[prefix.end() :]) if prefix else (None, text)
    if _GENOTYPE_FIELD.search(cells):
        cells = ":".join(darts_cell(cells, role) for role in _DARTS_FIELDS)
    return depth, cells


def darts_cell(given: object, role: str) -> str:
    """Read a cell from a list of (operation, source), or take the role's cell from a genotype."""
    text = bare(given)
    _, *parts = _GENOTYPE_FIELD.split(text)
    if fields := dict(zip(parts[::2], parts[1::2], strict=True)):
        name = _DARTS_FIELDS[role]
        _check_concat(name, fields.get(f"{name}_concat"))
        text = fields.get(name, "")
    edges = _edges(text)
    if not edges and not fields:
        return text
    if len(edges) != 2 * len(darts.STATES):
        raise InputError(
            f"the {role} cell needs {2 * len(darts.STATES)} pairs of (operation, source), "
            f"not {len(edges)}."
        )
    return notation.format_nodes(zip(edges[::2], edges[1::2], strict=True))


def _edges(text: str) -> tuple[tuple[str, int], ...]:
    return tuple((operation, int(source)) for operation, source in _EDGE.findall(text))


def _check_concat(name: str, text: str | None) -> None:
    if text is None:
        return
    states: Sequence[int] = sorted(map(int, re.findall(r"\d+", text)))
    if "range" in text and len(states) == 2:
        states = range(*states)
    if list(states[:9]) != list(darts.STATES):
        raise InputError(
            f"{name}_concat is {list(states[:9])}, but every cell of this space concatenates "
            f"all its states, {list(darts.STATES)}."
        )
