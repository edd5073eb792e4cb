"""The config keys that say which data to use."""

import os
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from evaluators.settings import Function, Section, name_of
from evaluators.trainer.caches import DEFAULT_DATA_DIR


def _check_source(source: object) -> object:
    if isinstance(source, str | os.PathLike) and (text := os.fspath(source).strip()):
        return text
    if callable(source):
        return source
    raise ValueError(
        'give a name such as "cifar10", a folder, an .npz or .csv file, or "data.py:function"'
    )


def _as_text(paths: object) -> object:
    if isinstance(paths, list | tuple):
        return [_as_text(path) for path in paths]
    return os.fspath(paths) if isinstance(paths, os.PathLike) else paths


def _as_list(given: object) -> object:
    return given if isinstance(given, list | tuple) else [given]


def _as_names(given: object) -> object:
    names = given if isinstance(given, list | tuple) else [given]
    return [str(name) if type(name) is int else name for name in names]


Side = Annotated[int, Field(ge=1, le=2048)]
TaskName = Literal["classes", "labels", "regression"]
InputKind = Literal["images", "signals", "arrays"]
Pages = Literal["first", "channels"]
DataCheck = Literal["copies", "scale", "numbering", "negative", "folders", "loader"]


class DataSettings(Section):
    data: Annotated[
        str | Function,
        PlainValidator(_check_source),
        PlainSerializer(name_of, when_used="json"),
        WithJsonSchema({"type": "string"}),
    ]
    """This is `digits`, `cifar10`, `cifar100`, `mnist`, `fashion-mnist`, a folder, .npz or CSV of
    files and labels, or "data.py:function" that returns a Dataset."""
    task: TaskName = "classes"
    """The task is to predict one class of a sample, any number of labels, or numbers."""
    inputs: InputKind = "images"
    """This says what a sample is. `arrays` have any shape, and need a model of your own."""
    labels: Annotated[str | list[str] | None, BeforeValidator(_as_text)] = None
    """This CSV labels the files in the folder `data`. Each part may have its own, as `val.csv`."""
    target: str | list[str] | None = None
    """This is the CSV's column to learn, or several. By default it is the only one, or `label`."""
    groups: str | Literal[False] | None = None
    """Samples of one group stay on one side of the split. It names a CSV's column, an .npz
    file's array or a Dataset's attribute; for a folder it is a pattern to find in each path.
    `false` says that the samples are independent, though they look grouped."""
    data_dir: str = DEFAULT_DATA_DIR
    """Named data sets are downloaded to this folder, and workers share all their caches in it."""
    image_size: Side | tuple[Side, Side] | None = None
    """Images are resized to this side or [height, width]; by default the first array's. Files get
    32, or in the space `pretrained` their usual size, up to about 224."""
    length: int | None = Field(None, ge=1, le=2**24)
    """Signals are cut to this, or padded with zeros. By default all must be equally long."""
    bit_depth: Literal[8, 16] | None = None
    """A 16-bit picture keeps this many bits. The default is 16, unless 8 leave 64 levels."""
    pages: Pages | None = None
    """This says what to read of a picture with several pages or frames, which is else refused."""
    ignore_classes: Annotated[tuple[str, ...], BeforeValidator(_as_names)] = ()
    """Leave the samples of these classes out of every part, as with `[-1]` for "no label"."""
    conflicts: Literal["drop", "keep"] | None = None
    """Whether to train on copies whose labels differ. By default a few are dropped and many are
    refused, but those of `arrays` or of a regression are kept."""
    accept: Annotated[tuple[DataCheck, ...], BeforeValidator(_as_list)] = ()
    """These checks refuse what looks like a mistake, but is meant. Each refusal names its check."""
    resplit: bool = False
    """Pool the data's own training, validation and test sets, and split them anew."""
    skip_unreadable: bool = False
    """Leave out files that cannot be read, and name them, instead of refusing the data."""
    validation: float = Field(0.2, gt=0, lt=1)
    """This share of each class is held out, unless the data has a validation set of its own."""
    test: float | None = Field(None, gt=0, lt=1)
    """If the data has no test set, this share is held out as one: of its own validation set if it
    has one, and otherwise of the training samples. No search sees it."""
    split_seed: int = Field(0, ge=0)
    """This seeds the splits and the subsets."""
    subset: int | None = Field(None, ge=4)
    """Search on about this many of the training samples, in the classes' proportions."""
    validation_subset: int | None = Field(None, ge=4)
    """Validate on about this many samples of a validation set that the data has of its own."""

    @property
    def size(self) -> tuple[int, ...] | None:
        if self.length is not None:
            return (self.length,)
        given = self.image_size
        return (given, given) if isinstance(given, int) else given

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target or []

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        for key, inputs in (
            ("image_size", "images"),
            ("bit_depth", "images"),
            ("pages", "images"),
            ("length", "signals"),
        ):
            if getattr(self, key) is not None and self.inputs != inputs:
                raise ValueError(f'`{key}` goes with `inputs = "{inputs}"`, not "{self.inputs}"')
        if self.ignore_classes and self.task != "classes":
            raise ValueError(f'`ignore_classes` goes with `task = "classes"`, not "{self.task}"')
        if self.conflicts and "copies" in self.accept:
            raise ValueError('`conflicts` would change nothing beside `accept = ["copies"]`')
        return self
