"""A folder of images or other files, with a subfolder for each class."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evaluators.errors import InputError
from evaluators.trainer.data import released
from evaluators.trainer.data.errors import OtherKind, setting
from evaluators.trainer.data.files import FileReader
from evaluators.trainer.data.groups import groups_in_paths
from evaluators.trainer.data.images import Edition, Examples, Source, counted, some_of
from evaluators.trainer.data.layout import ClassFolders, refuse_doubtful_classes, understand
from evaluators.trainer.data.listing import ARRAYS, PICTURES, Folder, list_folder
from evaluators.trainer.data.loading import Loader
from evaluators.trainer.data.parts import Part, part_of, words
from evaluators.trainer.data.targets import targets_of

_FEW_STRAYS = 0.1
"""The share of a folder's samples that may be left out unasked for their format."""


def folder_source(root: Path, loader: Loader) -> Source:
    settings, notes = loader.settings, list[str]()
    parts = _parts(root, loader, notes)
    files, names = {}, {}
    for part, folders in parts.items():
        by_class = {name: folder.all_images() for name, folder in folders.by_name.items()}
        files[part] = [file for own in by_class.values() for file in own]
        names[part] = np.array([name for name, own in by_class.items() for _ in own])
    targets = targets_of(settings, names["train"], parts["train"].where)
    reader = FileReader.of(loader, [files[p] for p in ("train", "val") if p in files], notes)

    def examples(part: Part) -> Examples:
        where = parts[part].where
        found = reader.examples(where, root, files[part], targets.encode(names[part], where))
        if not settings.groups:
            return found
        return replace(found, groups=groups_in_paths(settings.groups, found))

    test = released.test_set(lambda: examples("test"), loader, notes) if "test" in parts else None
    return Source(
        targets,
        examples("train"),
        examples("val") if "val" in parts else None,
        (lambda: test) if test else None,
        f"{counted(len(test.rows), reader.inputs.noun)} in {test.where}" if test else "",
        notes,
        decoding=reader.decoding,
        shrunk_to=reader.shrunk_to,
    )


def _parts(root: Path, loader: Loader, notes: list[str]) -> dict[Part, ClassFolders]:
    """Where there are no classes, it says what else the folder may be."""
    settings = loader.settings
    tree = list_folder(root, notes, PICTURES if settings.inputs == "images" else ARRAYS)
    if loader.edition is Edition.FIRST:
        return released.layout(tree, notes)
    try:
        parts = understand(tree, notes)
    except InputError as error:
        _suggest_labels(root, str(error))
        if (
            settings.inputs == "images"
            and not tree.folders
            and list_folder(root, [], ARRAYS).folders
        ):
            problem = f"{root} has no images, but .npy or .wav files"
            raise OtherKind(problem, "If they are signals", inputs="signals") from None
        raise
    if len(parts["train"].by_name) < 2:
        _suggest_labels(root, f"{root} has only one class folder")
    refuse_doubtful_classes(parts["train"], settings)
    if tree.unread and loader.is_present and not settings.skip_unreadable:
        _refuse_lost_samples(tree, parts)
    return parts


def _refuse_lost_samples(tree: Folder, parts: dict[Part, ClassFolders]) -> None:
    """A stray file of another format is only named. Many, or a whole class, change the task."""
    classes = [folder for part in parts.values() for folder in part.by_name.values()]
    inside = {file for folder in classes for file in folder.unread}
    homes = {folder.path.parent for folder in classes}
    beside = [f for f in tree.unread if f not in inside and f.parent.parent in homes]
    if len(inside) > _FEW_STRAYS * len(tree.all_images()) or len(beside) > 1:
        lost = sorted({*inside, *beside})
        raise InputError(
            f"{counted(len(lost), 'file')} have a format that is not read: {some_of(lost, 3)}. "
            f"Convert them, or to leave them out, set {setting('skip_unreadable', True)}."
        )


def _suggest_labels(root: Path, problem: str) -> None:
    def promise(file: Path) -> tuple[bool, bool]:
        return part_of(file.stem) == "train", any("label" in word for word in words(file.stem))

    if files := sorted(root.glob("[!.]*.[cCtT][sS][vV]")):
        file = str(max(files, key=promise))
        raise OtherKind(problem.rstrip("."), "If a table has the labels", labels=file)
