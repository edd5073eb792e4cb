"""How release 0.1.0 read data, so that a search that it began goes on with the same images."""

from typing import Any

from torch.utils.data import ConcatDataset, Subset

from evaluators.data.dataset_classes import class_names
from evaluators.data.layout import ClassFolders
from evaluators.data.listing import Folder
from evaluators.data.parts import Part
from evaluators.errors import InputError

WARNING = (
    "An earlier release began this search, and it goes on reading the data as that did, which may "
    "be wrong: see its splits and classes above. A search in a new directory reads it otherwise."
)
_PARTS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def layout(root: Folder, notes: list[str]) -> dict[Part, ClassFolders]:
    """It knew only these spellings, and followed no link inside a class."""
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
    """It took each data set's labels as they came, whatever that called its classes."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return None if isinstance(dataset, ConcatDataset) else class_names(dataset)


def _without_links(folder: Folder) -> Folder:
    inner = {n: _without_links(f) for n, f in folder.folders.items() if not f.path.is_symlink()}
    return Folder(folder.path, folder.images, inner)
