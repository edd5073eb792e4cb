"""How earlier releases read data, so that a search that one began goes on with the same samples."""

from collections.abc import Callable
from typing import Any, get_args

from torch.utils.data import ConcatDataset, Subset

from evaluators.errors import InputError
from evaluators.trainer.data.dataset_attributes import class_names
from evaluators.trainer.data.images import Edition, Examples
from evaluators.trainer.data.layout import ClassFolders
from evaluators.trainer.data.listing import Folder
from evaluators.trainer.data.loading import Loader
from evaluators.trainer.data.parts import Part
from evaluators.trainer.data.settings import DataSettings, Doubt

NOTE = (
    "An earlier release began this search, and it goes on with the data as that read and split it, "
    "so that its results stay comparable. A search in a new directory "
)
_PARTS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def loader_of(edition: Edition, settings: DataSettings) -> Loader:
    """An earlier edition had no doubts: it is as if each had been settled the way that it went."""
    settled: dict[str, object] = {
        "accept": tuple(d for d in get_args(Doubt) if d != "copies" or d in settings.accept),
        "pages": settings.pages or "first",
        "task": settings.task,
        "inputs": settings.inputs,
    }
    settled |= {"bit_depth": 8} if edition is Edition.FIRST else {}
    return Loader(settings.model_copy(update=settled), edition)


def test_set(examples: Callable[[], Examples], loader: Loader, notes: list[str]) -> Examples | None:
    """Earlier editions left out a test set whose labels they could not match."""
    try:
        return examples()
    except InputError as error:
        if loader.is_present:
            raise
        notes.append(f"Left out the test set: {str(error).partition('. ')[0]}.")
        return None


def layout(root: Folder, notes: list[str]) -> dict[Part, ClassFolders]:
    """The first edition knew only these spellings, and followed no link inside a class."""
    parts = {_PARTS[n.lower()]: f for n, f in root.folders.items() if n.lower() in _PARTS}
    if "train" not in parts or not parts["train"].folders:
        parts = {"train": root}
    if not parts["train"].folders:
        raise InputError(f"{root.path} has no class folders with images")
    return {
        part: ClassFolders(str(top.path), {n: _without_links(f) for n, f in top.folders.items()})
        for part, top in parts.items()
        if top.folders
    }


def reads_array(key: str) -> bool:
    role, _, part = key.lower().partition("_")
    return key.lower() == "classes" or (role in ("x", "y") and part in _PARTS)


def names_of_classes(dataset: Any) -> list[str] | None:
    """The first edition took each data set's labels as they came, whatever their names."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return None if isinstance(dataset, ConcatDataset) else class_names(dataset)


def _without_links(folder: Folder) -> Folder:
    inner = {n: _without_links(f) for n, f in folder.folders.items() if not f.path.is_symlink()}
    return Folder(folder.path, folder.images, inner)
