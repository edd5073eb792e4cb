"""Data that is a file for each sample: a folder of classes, or the files that a CSV lists."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL
import torch

from evaluators.errors import InputError
from evaluators.trainer.data import pictures
from evaluators.trainer.data.cache import Loader
from evaluators.trainer.data.errors import OtherKind, counted, setting, some_of
from evaluators.trainer.data.images import Examples, Part, Source, file_signature, part_of, words
from evaluators.trainer.data.layout import (
    ARRAYS,
    PICTURES,
    ClassFolders,
    Folder,
    find_parts,
    list_folder,
    refuse_suspect_classes,
)
from evaluators.trainer.data.leakage import groups_in_paths
from evaluators.trainer.data.preprocessing import Decoded, Preprocessing, choose_preprocessing
from evaluators.trainer.data.targets import targets_of

_DECODED_AT_ONCE = 64
_FEW_STRAYS = 0.1
"""Up to this share of a folder's samples may be left out unasked for their format."""


class FileList(NamedTuple):
    """A folder or a CSV lists each part's files like this, and reads none of them."""

    where: str
    files: Sequence[Path]
    labels: np.ndarray
    groups: np.ndarray | None = None
    """Without these, the setting `groups` is a pattern that finds the group in a file's path."""
    columns: Mapping[str, np.ndarray] = {}


def folder_source(root: Path, loader: Loader) -> Source:
    """List a folder that has a subfolder for each class."""
    notes: list[str] = []
    parts = {}
    for part, folders in _parts(root, loader, notes).items():
        by_class = {name: folder.all_images() for name, folder in folders.by_name.items()}
        files = [file for own in by_class.values() for file in own]
        labels = np.array([name for name, own in by_class.items() for _ in own])
        parts[part] = FileList(folders.where, files, labels)
    return source_of_files(root, parts, loader, notes)


def source_of_files(
    root: Path,
    parts: Mapping[Part, FileList],
    loader: Loader,
    notes: list[str],
    names: Sequence[str] | None = None,
) -> Source:
    """Choose the targets and the preprocessing for listed files.

    Args:
        root: the folder from which a pattern of `groups` sees each file's path.
        parts: the files of "train", and of any other part.
        loader: holds the settings.
        notes: what the listing has left out.
        names: what the columns of the labels are called, if they have several.
    """
    settings = loader.settings
    targets = targets_of(settings, parts["train"].labels, parts["train"].where, names)
    searched = [parts["train"].files, *([parts["val"].files] if "val" in parts else [])]
    preprocessing, shrinks = choose_preprocessing(settings, searched, loader.picture_side, notes)
    found = {}
    for part, (where, files, labels, groups, columns) in parts.items():
        examples = Examples(
            where,
            targets.encode(labels, where),
            partial(_decoded, preprocessing, files),
            partial(_signature, preprocessing, files),
            files=files,
            root=root,
            columns=columns,
        )
        if settings.groups and groups is None:
            groups = groups_in_paths(settings.groups, examples)
        found[part] = replace(examples, groups=groups)
    test = found.get("test")
    return Source(
        targets,
        preprocessing,
        found["train"],
        found.get("val"),
        (lambda: test) if test else None,
        f"{counted(len(test.rows), loader.inputs.noun)} in {test.where}" if test else "",
        notes,
        shrunk_to=loader.picture_side if shrinks else None,
    )


def _decoded(
    preprocessing: Preprocessing, files: Sequence[Path], rows: np.ndarray
) -> Iterator[Decoded]:
    def read(file: Path) -> Decoded:
        try:
            return preprocessing.read(file)
        except InputError:
            raise
        except pictures.DECODING_ERRORS as error:
            return f"{file} ({pictures.why_unreadable(error)})"

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for start in range(0, len(rows), _DECODED_AT_ONCE):
            yield from pool.map(read, (files[r] for r in rows[start : start + _DECODED_AT_ONCE]))


def _signature(preprocessing: Preprocessing, files: Sequence[Path]) -> str:
    digest = hashlib.sha256(PIL.__version__.encode())
    for file in files:
        digest.update(os.fsencode(file))
        if os.path.exists(file):
            digest.update(file_signature(file.stat()).encode())
    return f"{preprocessing} {digest.hexdigest()}"


def _parts(root: Path, loader: Loader, notes: list[str]) -> dict[Part, ClassFolders]:
    """Find the folder's parts. If it has no classes, say what else it may be."""
    settings = loader.settings
    tree = list_folder(root, notes, PICTURES if settings.inputs == "images" else ARRAYS)
    try:
        parts = find_parts(tree, notes)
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
    refuse_suspect_classes(parts["train"], settings)
    if tree.unread and not settings.skip_unreadable:
        _refuse_lost_samples(tree, parts)
    return parts


def _refuse_lost_samples(tree: Folder, parts: dict[Part, ClassFolders]) -> None:
    """Refuse to lose many files, or a whole class, for a format that is not read."""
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
    """Name the table that has the labels, or ask which it is if several could be."""

    def likeness(file: Path) -> tuple[bool, bool]:
        return part_of(file.stem) == "train", any("label" in word for word in words(file.stem))

    if not (files := sorted(root.glob("[!.]*.[cCtT][sS][vV]"))):
        return
    best, *rivals = (file for file in files if likeness(file) == max(map(likeness, files)))
    if rivals:
        raise InputError(
            f"{problem.rstrip('.')}. If one of {some_of([f.name for f in (best, *rivals)])} has "
            f"the labels, name it, as in {setting('labels', str(best))}."
        )
    raise OtherKind(problem.rstrip("."), "If a table has the labels", labels=str(best))
