"""Walk a folder once, and keep its images as a tree."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from evaluators.trainer.data.images import counted, some_of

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
"""Formats of samples that no reader here takes."""
_CLUTTER = frozenset({"__MACOSX", "Thumbs.db", "desktop.ini"})


@dataclass
class Folder:
    path: Path
    images: list[Path] = field(default_factory=list)
    """Those that lie directly in it."""
    folders: dict[str, "Folder"] = field(default_factory=dict)
    """Those with images at any depth, sorted by name."""
    unread: list[Path] = field(default_factory=list)
    """The samples at any depth that have a format which is not read, and no twin which is."""

    def all_images(self) -> list[Path]:
        """Each once, though a link may lead to a folder that is in this one anyway."""
        folders = sorted(self._walk(), key=lambda entry: entry[0])
        first = {folder.path.resolve(): folder for _, folder in reversed(folders)}
        images = (image for folder in first.values() for image in folder.images)
        return sorted(images, key=lambda image: _composed(image.as_posix()))

    def _walk(self, links: int = 0) -> Iterator[tuple[int, "Folder"]]:
        yield links, self
        for folder in self.folders.values():
            yield from folder._walk(links + folder.path.is_symlink())


def list_folder(root: Path, notes: list[str], wanted: re.Pattern[str]) -> Folder:
    """Links are followed. What is left out gets a note, unless it is hidden."""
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
    """macOS stores names decomposed. Composed, they sort and compare alike on any system."""
    return unicodedata.normalize("NFC", name)
