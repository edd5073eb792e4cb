"""How a model is called, and in what containers it returns its tensors."""

import dataclasses
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import torch
from pydantic import BaseModel
from torch import Tensor, nn

LABELS = "labels"
FILLS: dict[str, Callable[[Tensor], Tensor]] = {
    "attention_mask": torch.ones_like,
    "token_type_ids": torch.zeros_like,
}
"""Hugging Face's models may be called without these, which then follow from `input_ids`."""
_CLASSES: dict[str, type] = {}
"""A class that was defined in a function cannot be found again by its name."""


class Structure(BaseModel):
    """This is what a model returns, without the tensors."""

    kind: Literal["tensor", "constant", "tuple", "list", "dict", "object"]
    items: dict[str, "Structure"] = {}
    value: bool | int | float | str | None = None
    """This is a constant, or the name of an object's class."""

    @classmethod
    def of(cls, returned: object, tensors: list[Tensor]) -> Self:
        """Describe a value, and add its tensors to the list. A cache or the like becomes None."""
        kind = type(returned)
        if isinstance(returned, Tensor):
            tensors.append(returned)
            return cls(kind="tensor")
        items: Mapping[Any, Any]
        if isinstance(returned, Mapping):
            items = returned
        elif dataclasses.is_dataclass(returned):
            items = {f.name: getattr(returned, f.name) for f in dataclasses.fields(returned)}
        elif isinstance(returned, tuple | list):
            items = dict(zip(getattr(kind, "_fields", range(len(returned))), returned, strict=True))
        else:
            is_plain = isinstance(returned, bool | int | float | str)
            return cls(kind="constant", value=returned if is_plain else None)  # type: ignore[arg-type]
        inner = {str(key): Structure.of(item, tensors) for key, item in items.items()}
        if _is_a_record(kind):
            _CLASSES[name := f"{kind.__module__}:{kind.__qualname__}"] = kind
            return cls(kind="object", items=inner, value=name)
        if isinstance(returned, Mapping):
            return cls(kind="dict", items=inner)
        return cls(kind="list" if isinstance(returned, list) else "tuple", items=inner)

    def paths(self, prefix: str = "") -> list[str]:
        """Name each tensor by the keys that lead to it."""
        inner = (item.paths(f"{prefix}.{key}".lstrip(".")) for key, item in self.items.items())
        return [prefix] if self.kind == "tensor" else [path for paths in inner for path in paths]

    def filled(self, tensors: Iterator[Tensor], portable: bool = False) -> Any:
        """Put tensors in. If it is to be `portable`, an object becomes a dict or a tuple."""
        if self.kind == "tensor":
            return next(tensors)
        if self.kind == "constant":
            return self.value
        items = {key: item.filled(tensors, portable) for key, item in self.items.items()}
        if self.kind in ("tuple", "list"):
            return (tuple if self.kind == "tuple" else list)(items.values())
        kind = _class_named(str(self.value)) if self.kind == "object" else None
        if kind and not portable:
            return kind(**items)
        return tuple(items.values()) if kind and issubclass(kind, tuple) else items


def _is_a_record(kind: object) -> bool:
    is_named_tuple = isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")
    return is_named_tuple or dataclasses.is_dataclass(kind)


def _class_named(name: str) -> type | None:
    """A name from a file imports nothing but Transformers, and calls nothing but a record."""
    if name not in _CLASSES:
        module, _, inner = name.partition(":")
        home = importlib.import_module(module) if module.startswith("transformers.") else None
        kind = getattr(home or sys.modules.get(module), inner, None)
        if not (isinstance(kind, type) and _is_a_record(kind)):
            return None
        _CLASSES[name] = kind
    return _CLASSES[name]


class Input(BaseModel):
    parameter: str
    """This is the parameter of `forward` that takes it."""
    key: str | None = None
    """If that takes a dict, the input has this key there."""
    shape: list[int | None] = []
    """A size that may change from call to call is None."""
    ranges: dict[int, tuple[int, int]] = {}
    """Where the model bounds such a size, or branches on it, its dimension has the ends here."""
    is_optional: bool = False

    @property
    def name(self) -> str:
        return self.key or self.parameter

    def shape_in_words(self) -> str:
        return f"({', '.join('any' if size is None else str(size) for size in self.shape)})"


class Signature(BaseModel):
    """The graph has an input for each of `inputs`, and the outputs of `returns`."""

    positions: list[str]
    """`forward` takes these parameters by position."""
    positional: int
    """The user's batches give it this many so."""
    inputs: list[Input]
    returns: Structure = Structure(kind="tensor")
    returns_unlabelled: Structure | None = None
    """A model that may be given labels, and then adds its loss, returns this without them."""
    resizes: bool = False
    """This says whether images of another size are brought to that of the inputs."""

    @property
    def columns(self) -> list[str]:
        """These are the inputs' names in the graph, and in the stored data."""
        return [LABELS if i.name == LABELS else f"input_{n}" for n, i in enumerate(self.inputs)]

    @property
    def token_columns(self) -> list[str]:
        """These inputs have a value for each token."""
        names = ("input_ids", "position_ids", *FILLS)
        return [c for c, one in zip(self.columns, self.inputs, strict=True) if one.name in names]

    def in_words(self) -> str:
        return ", and ".join(
            f"{i.name} of shape {i.shape_in_words()}" + " if you have it" * i.is_optional
            for i in self.inputs
        )

    def arguments(self, batch: Mapping[str, Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments of a call with those of the columns that the batch has."""
        given: dict[str, Any] = {}
        for column, one in zip(self.columns, self.inputs, strict=True):
            if column in batch and one.key is None:
                given[one.parameter] = batch[column]
            elif column in batch:
                given.setdefault(one.parameter, {})[one.key] = batch[column]
        return tuple(given.pop(name) for name in self.positions[: self.positional]), given

    def call(self, model: nn.Module, batch: Mapping[str, Tensor]) -> Any:
        args, named = self.arguments(batch)
        return model(*args, **named)

    def unlabelled(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the columns that the model needs for an answer."""
        needed = [c for c in self.columns if c != LABELS or self.returns_unlabelled is None]
        return {column: batch[column] for column in needed if column in batch}

    def bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Tensor | None]:
        """Return a call's tensors in the order of `inputs`, or raise TypeError or ValueError."""
        given = dict(zip(self.positions, args, strict=False), **named)
        found = [
            given.get(i.parameter) if i.key is None else given.get(i.parameter, {}).get(i.key)
            for i in self.inputs
        ]
        if len(args) > len(self.positions) or len(given) > sum(x is not None for x in found):
            self._refuse_others(args, given)
        for at, (one, tensor) in enumerate(zip(self.inputs, found, strict=True)):
            if tensor is not None:
                found[at] = self._in_shape(one, tensor)
            elif not one.is_optional:
                raise TypeError(f"the model was shrunk with {one.name}, and needs it")
            elif one.name in FILLS:
                found[at] = FILLS[one.name](given["input_ids"])
        return found

    def _refuse_others(self, args: Sequence[Any], given: Mapping[str, Any]) -> None:
        known = dict.fromkeys(one.parameter for one in self.inputs)
        others = [name for name, value in given.items() if name not in known and value is not None]
        if others or len(args) > len(self.positions):
            raise TypeError(
                f"the model takes {', '.join(known)}, as in the data that it was shrunk with, "
                f"and not {others[0] if others else f'{len(args)} arguments'}"
            )

    def _in_shape(self, one: Input, tensor: Tensor) -> Tensor:
        """The graph has its sizes written into it, so another could give a wrong answer."""
        shape, sizes = one.shape, tensor.shape
        if len(sizes) == len(shape):
            wrong = [at for at, size in enumerate(shape) if size is not None and size != sizes[at]]
            for at, (least, most) in one.ranges.items():
                if not least <= sizes[at] <= most:
                    raise ValueError(
                        f"the model was traced for sizes from {least} to {most} in dimension {at} "
                        f"of {one.name}, and not for {sizes[at]}"
                    )
            if not wrong:
                return tensor
            if self.resizes and len(shape) == 4 and wrong[0] >= 2:
                return nn.functional.interpolate(
                    tensor, [size or 0 for size in shape[2:]], mode="bilinear", antialias=True
                )
        raise ValueError(
            f"the model takes {one.name} of shape {one.shape_in_words()}, as in the data that it "
            f"was shrunk with, and not {tuple(sizes)}"
        )


def parameters_of(model: nn.Module) -> list[inspect.Parameter]:
    return list(inspect.signature(model.forward).parameters.values())
