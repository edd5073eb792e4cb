"""Walk a folder, and tell which of its subfolders are parts of the data and which are classes."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from evaluators.errors import InputError
from evaluators.trainer.data.errors import accepting, counted, setting, some_of
from evaluators.trainer.data.images import Part, names_only_a_part, part_of, words
from evaluators.trainer.data.settings import DataSettings
from evaluators.trainer.data.targets import loosely

# Pillow reads HEIC only with a plug-in. It is listed so that such photos are named, not ignored.
PICTURES = re.compile(r"\.(avif|bmp|gif|hei[cf]|jfif|jpe?g|p[bgp]m|png|tiff?|webp)$", re.I)
ARRAYS = re.compile(r"\.(npy|wav)$", re.I)
ANY_INPUT = re.compile(f"{PICTURES.pattern}|{ARRAYS.pattern}", re.I)
_UNREAD = {
    PICTURES: re.compile(
        r"\.(arw|cr[23]|czi|dcm|dng|exr|fits|jp2|jxl|nd2|nef|nii(\.gz)?|tga)$", re.I
    ),
    ARRAYS: re.compile(r"\.(aac|aiff?|flac|m4a|mp3|ogg|opus)$", re.I),
}
"""These formats hold samples, but no reader here takes them."""
_CLUTTER = frozenset({"__MACOSX", "Thumbs.db", "desktop.ini"})


@dataclass
class Folder:
    path: Path
    images: list[Path] = field(default_factory=list)
    """These files lie directly in the folder."""
    folders: dict[str, "Folder"] = field(default_factory=dict)
    """These subfolders have images at some depth, and are sorted by name."""
    unread: list[Path] = field(default_factory=list)
    """These samples, at any depth, have a format that is not read, and no twin that is read."""

    def all_images(self) -> list[Path]:
        """List each image once, though a link may lead to a folder that is in this one anyway."""
        folders = sorted(self._walk(), key=lambda entry: entry[0])
        first = {folder.path.resolve(): folder for _, folder in reversed(folders)}
        images = (image for folder in first.values() for image in folder.images)
        return sorted(images, key=lambda image: _composed(image.as_posix()))

    def _walk(self, links: int = 0) -> Iterator[tuple[int, "Folder"]]:
        yield links, self
        for folder in self.folders.values():
            yield from folder._walk(links + folder.path.is_symlink())


def list_folder(root: Path, notes: list[str], wanted: re.Pattern[str]) -> Folder:
    """Walk a folder and follow its links. What is left out gets a note, unless it is hidden."""
    left_out: dict[str, list[Path]] = {}
    noun = "image" if wanted is PICTURES else "array"

    def leave_out(kind: str, path: Path) -> None:
        left_out.setdefault(kind, []).append(path.relative_to(root))

    def read(path: Path, above: tuple[Path, ...]) -> Folder:
        folder, unread = Folder(path), []
        with os.scandir(path) as scan:
            entries = sorted(scan, key=lambda entry: _composed(entry.name))
        for entry in entries:
            here = path / entry.name
            if entry.name.startswith(".") or entry.name in _CLUTTER:
                continue
            is_broken = entry.is_symlink() and not os.path.exists(here)
            if not is_broken and entry.is_dir():
                real = here.resolve()
                if any(outer.is_relative_to(real) for outer in above):
                    leave_out("link{} back to an outer folder", here)
                    continue
                inner = read(here, (*above, real))
                folder.unread += inner.unread
                if inner.images or inner.folders:
                    folder.folders[_composed(entry.name)] = inner
                else:
                    leave_out(f"folder{{}} without {noun}s", here)
            elif wanted.search(entry.name):
                folder.images.append(here)
            else:
                leave_out("broken link{}" if is_broken else f"file{{}} of no {noun} format", here)
                if wanted in _UNREAD and _UNREAD[wanted].search(entry.name):
                    unread.append(here)
        stems = {image.stem for image in folder.images} if unread else ()
        folder.unread += [file for file in unread if file.stem not in stems]
        return folder

    tree = read(root, (root.resolve(),))
    for kind, paths in left_out.items():
        thing, _, rest = kind.partition("{}")
        notes.append(f"Left out {counted(len(paths), thing)}{rest}: {some_of(paths, 3)}.")
    return tree


def _composed(name: str) -> str:
    """Compose a name that macOS stores decomposed, so that it sorts alike on any system."""
    return unicodedata.normalize("NFC", name)


_NUMBERED = re.compile(r"\D+\d+|\d{4}[\d_.-]*")
"""This matches the name of a batch, a session or a date."""


@dataclass(frozen=True)
class ClassFolders:
    where: str
    by_name: dict[str, Folder]


def find_parts(root: Folder, notes: list[str]) -> dict[Part, ClassFolders]:
    """Find the labelled parts of a folder, of which "train" is always one."""
    root = _unwrapped(root)
    if not root.folders:
        example = root.path / "cat" / "1.jpg"
        problem = f"{root.path} has no class folders with images: lay it out as {example}"
        raise InputError("\n  ".join([problem, *notes]))
    parts = (
        _parts_of_classes(root, notes) or _classes_of_parts(root, notes) or _classes(root, notes)
    )
    _note_loose_images(root, notes)
    return parts


def refuse_suspect_classes(train: ClassFolders, settings: DataSettings) -> None:
    """Refuse a class folder that may be a part of the data, or a site that holds the classes."""
    if "folders" in settings.accept:
        return
    ignored = set(map(loosely, settings.ignore_classes))
    classes = {name: f for name, f in train.by_name.items() if loosely(name) not in ignored}
    for name, folder in classes.items():
        # A train, or a developer, is a thing to take pictures of.
        if names_only_a_part(name) and part_of(name) != "train" and loosely(name) != "dev":
            raise InputError(
                f"{folder.path} is named like a part of the data, but stands among the classes. "
                f"If it is a class, set {accepting(settings, 'folders')}. To leave it out, set "
                f"{setting('ignore_classes', [*settings.ignore_classes, name])}."
            )
    if len(classes) < 2 or settings.groups:
        return
    shared = set.intersection(*(set(_unwrapped(folder).folders) for folder in classes.values()))
    are_batches = all(map(_NUMBERED.fullmatch, shared)) and not all(map(_NUMBERED.match, classes))
    if len(shared) > 1 and not are_batches:
        raise InputError(
            f"the classes would be {some_of(list(classes))}, though each holds folders called "
            f"{some_of(sorted(shared))}. If those are the classes, make them the outer folders, "
            f"or list the files in a CSV. Otherwise set {accepting(settings, 'folders')}."
        )


def _parts_of_classes(root: Folder, notes: list[str]) -> dict[Part, ClassFolders] | None:
    """Read the layout train/cat/1.jpg, or return None if the folder has another."""
    train = _training_folder(root)
    if train is None:
        return None
    parts: dict[Part, ClassFolders] = {"train": _class_folders(train, (), notes)}
    classes = {loosely(name) for name in parts["train"].by_name}
    others = {name: folder for name, folder in root.folders.items() if folder is not train}
    for name, folder in others.items():
        part, labelled = part_of(name), _is_labelled(folder, classes)
        # Beside train/ alone, a folder of loose images may be a class, and train another.
        if part == "unlabelled" or (not labelled and (part or any(map(part_of, others)))):
            count = counted(len(folder.all_images()), "image")
            notes.append(f"Left out {folder.path}: no class folders label its {count}.")
        elif part is None:
            raise InputError(
                f"{folder.path} stands beside {train.path.name}/, so it could be a class or a part "
                "of the data: call it val or test, or move it away"
            )
        elif part in parts:
            raise InputError(
                f"{folder.path} and {parts[part].where} could each be the {part} set: "
                "merge them, or move one away"
            )
        else:
            parts[part] = _class_folders(folder, classes, notes)
    return parts


def _training_folder(root: Folder) -> Folder | None:
    """Find the training data's folder. A class may be called train or freight_train too."""
    named = {n: f for n, f in root.folders.items() if part_of(n) == "train" and f.folders}
    for name, folder in named.items():
        if names_only_a_part(name):
            return folder
    for folder in named.values():
        classes = {loosely(name) for name in _unwrapped(folder).folders}
        siblings = [(n, f) for n, f in root.folders.items() if part_of(n) not in (None, "train")]
        if len(classes) > 1 and any(
            _shares_a_class(other, classes) or len(siblings) == len(root.folders) - 1
            for _, other in siblings
        ):
            return folder
    return None


def _classes_of_parts(root: Folder, notes: list[str]) -> dict[Part, ClassFolders] | None:
    """Read the layout cat/train/1.jpg, or return None if the folder has another."""
    inner = [[part_of(name) for name in folder.folders] for folder in root.folders.values()]
    if not all("train" in parts and None not in parts for parts in inner):
        return None
    if not any(set(parts) - {"train"} for parts in inner):
        return None
    found: dict[Part, ClassFolders] = {}
    for label, outer in root.folders.items():
        _note_loose_images(outer, notes)
        for name, folder in outer.folders.items():
            part = part_of(name)
            if part is None or part == "unlabelled":
                notes.append(f"Left out {folder.path}: it is no part to train or score on.")
                continue
            by_name = found.setdefault(part, ClassFolders(str(root.path / "*" / name), {})).by_name
            merged = by_name.setdefault(label, Folder(outer.path))
            merged.folders[name] = folder
    return found


def _classes(root: Folder, notes: list[str]) -> dict[Part, ClassFolders]:
    """Read the layout cat/1.jpg, beside which val/cat/2.jpg may stand."""
    names = list(root.folders)
    parts = {part_of(name) for name in names}
    inner = [set(folder.folders) for folder in root.folders.values()]
    shared = set.intersection(*inner)
    if len(parts) > 1 and None not in parts and (shared or any(map(names_only_a_part, names))):
        raise InputError(
            f"{some_of(names)} in {root.path} are parts of the data, but none has class folders "
            f"to train on: lay it out as {root.path / 'train' / 'cat' / '1.jpg'}"
        )
    classes = dict(root.folders)
    found: dict[Part, ClassFolders] = {}
    plain = {loosely(name) for name in names if not names_only_a_part(name)}
    for name in filter(names_only_a_part, names):
        folder, part = root.folders[name], part_of(name)
        if len(plain) > 1 and part in ("val", "test") and _shares_a_class(folder, plain):
            found[part] = _class_folders(classes.pop(name), plain, notes)
        elif len(plain) > 1 and words(name)[0] in ("unlabelled", "unlabeled"):
            count = counted(len(classes.pop(name).all_images()), "image")
            notes.append(f"Left out {folder.path}: no class folders label its {count}.")
    return {"train": ClassFolders(str(root.path), classes), **found}


def _class_folders(part: Folder, classes: Collection[str], notes: list[str]) -> ClassFolders:
    part = _unwrapped(part, classes)
    _note_loose_images(part, notes)
    return ClassFolders(str(part.path), part.folders)


def _unwrapped(folder: Folder, classes: Collection[str] = ()) -> Folder:
    """Pass through folders that hold only one other, as unpacking an archive leaves them."""
    while len(folder.folders) == 1:
        ((name, inner),) = folder.folders.items()
        if not inner.folders or loosely(name) in classes:
            break
        folder = inner
    return folder


def _shares_a_class(part: Folder, classes: Collection[str]) -> bool:
    return any(loosely(name) in classes for name in _unwrapped(part, classes).folders)


def _is_labelled(part: Folder, classes: Collection[str]) -> bool:
    """Whether a part has classes. Competitions ship test images loose, or all in `unknown`."""
    return len(_unwrapped(part, classes).folders) > 1 or _shares_a_class(part, classes)


def _note_loose_images(folder: Folder, notes: list[str]) -> None:
    if folder.images:
        count = counted(len(folder.images), "image")
        names = some_of([image.name for image in folder.images], 3)
        notes.append(f"Left out {count} in {folder.path}, outside any class folder: {names}.")
