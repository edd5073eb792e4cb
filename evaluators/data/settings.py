"""The config keys that say which images to use."""

import os
from typing import Annotated, Literal

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema

from evaluators.references import Function, name_of
from evaluators.settings import Section


def _check_source(source: object) -> object:
    if isinstance(source, str | os.PathLike) and (text := os.fspath(source).strip()):
        return text
    if callable(source):
        return source
    raise ValueError('give a name such as "cifar10", a folder, an .npz file or "data.py:function"')


Side = Annotated[int, Field(ge=1, le=2048)]


class DataSettings(Section):
    data: Annotated[
        str | Function,
        PlainValidator(_check_source),
        PlainSerializer(name_of, when_used="json"),
        WithJsonSchema({"type": "string"}),
    ]
    """`digits`, `cifar10`, `cifar100`, `mnist`, `fashion-mnist`, a folder, an .npz file, or
    "data.py:function" that returns a Dataset."""
    data_dir: str = "~/.cache/evoladder"
    """Where named data sets are downloaded, and where workers share the resized images."""
    image_size: Side | tuple[Side, Side] | None = None
    """A side, or [height, width], to resize to. By default 32 for a folder, else the first's."""
    bit_depth: Literal[8, 16] | None = None
    """The bits kept of a 16-bit picture. By default 16, unless 8 leave 64 levels or more."""
    skip_unreadable: bool = False
    """Leave out pictures that cannot be read, and name them, instead of refusing the data."""
    validation: float = Field(0.2, gt=0, lt=1)
    """The share of each class held out, unless the data has a validation set of its own."""
    split_seed: int = Field(0, ge=0)
    """Seeds the validation split and the subset."""
    subset: int | None = Field(None, ge=4)
    """Search on about this many of the training images, in the classes' proportions."""

    @property
    def size(self) -> tuple[int, int] | None:
        given = self.image_size
        return (given, given) if isinstance(given, int) else given
