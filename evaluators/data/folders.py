"""A folder of images or other files, with a subfolder for each class."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from evaluators.data import released
from evaluators.data.errors import OtherKind
from evaluators.data.files import FileReader
from evaluators.data.images import Examples, Source, counted, some_of
from evaluators.data.layout import ClassFolders, understand
from evaluators.data.listing import ARRAYS, PICTURES, list_folder
from evaluators.data.parts import Part, part_of, words
from evaluators.data.settings import DataSettings
from evaluators.data.targets import targets_of
from evaluators.errors import InputError


def folder_source(root: Path, settings: DataSettings, threads: int, as_released: bool) -> Source:
    notes: list[str] = []
    parts = _parts(root, settings, notes, as_released)
    listings = {part: _Listing(folders) for part, folders in parts.items()}
    train = listings["train"]
    targets = targets_of(settings.task, train.names, train.where)
    searched = [listing.files for part, listing in listings.items() if part != "test"]
    reader = FileReader.of(settings, searched, notes)
    noun = reader.inputs.noun

    def examples(listing: _Listing) -> Examples:
        labels = targets.encode(listing.names, listing.where)
        return reader.examples(listing.where, listing.files, labels, threads)

    for listing in listings.values():
        if listing is not train and (shared := len(listing.identities.keys() & train.identities)):
            count = counted(shared, noun)
            notes.append(
                f"{listing.where} shares {count} with {train.where}, which flatters scores."
            )
    if train.ambiguous:
        count, files = counted(len(train.ambiguous), noun), some_of(train.ambiguous, 3)
        notes.append(f"Through links, {count} stand in more than one class: {files}.")
    validation, test = listings.get("val"), listings.get("test")
    if test:
        try:
            examples(test)
        except InputError as error:
            notes.append(f"Left out the test set: {error}.")
            test = None
    pattern = settings.groups
    return Source(
        targets,
        examples(train),
        examples(validation) if validation else None,
        partial(examples, test) if test else None,
        f"{counted(len(test.files), noun)} in {test.where}" if test else "",
        notes,
        sixteen_bits=reader.depth == 16,
        sample_rate=reader.sample_rate,
        groups={p: _groups(pattern, root, one.files) for p, one in listings.items() if pattern},
    )


def _parts(
    root: Path, settings: DataSettings, notes: list[str], as_released: bool
) -> dict[Part, ClassFolders]:
    """Where there are no classes, it says what else the folder may be."""
    tree = list_folder(root, notes, PICTURES if settings.inputs == "images" else ARRAYS)
    if as_released:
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
    return parts


def _suggest_labels(root: Path, problem: str) -> None:
    def promise(file: Path) -> tuple[bool, bool]:
        return part_of(file.stem) == "train", any("label" in word for word in words(file.stem))

    if files := sorted(root.glob("[!.]*.[cCtT][sS][vV]")):
        file = str(max(files, key=promise))
        raise OtherKind(problem.rstrip("."), "If a table has the labels", labels=file)


def _groups(pattern: str, root: Path, files: Sequence[Path]) -> np.ndarray:
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise InputError(f"groups: {pattern!r} is no regular expression: {error}") from None
    groups = []
    for file in files:
        if not (match := search(path := file.relative_to(root).as_posix())):
            raise InputError(
                f"groups: for a folder it is a pattern, such as 'patient[0-9]+', that finds the "
                f"group in a file's path. {pattern!r} finds none in {path}."
            )
        groups.append(match[match.lastindex or 0])
    if len(set(groups)) == 1 < len(groups):
        raise InputError(f"groups: {pattern!r} finds {groups[0]!r} in every file's path")
    return np.array(groups)


class _Listing:
    """One part's files, each with its class."""

    def __init__(self, folders: ClassFolders) -> None:
        by_class = {name: folder.all_images() for name, folder in folders.by_name.items()}
        self.where = folders.where
        self.files = [file for files in by_class.values() for file in files]
        self.names = np.array([name for name, files in by_class.items() for _ in files])
        self.identities: dict[tuple[int, int], str] = {}
        """The class of each file on the disk, whatever links lead to it."""
        self.ambiguous: list[Path] = []
        for file, name in zip(self.files, self.names.tolist(), strict=True):
            if os.path.exists(file):
                about = file.stat()
                if self.identities.setdefault((about.st_dev, about.st_ino), name) != name:
                    self.ambiguous.append(file)
