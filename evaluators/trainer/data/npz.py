"""An .npz file of inputs and labels."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Literal

import numpy as np
from numpy.lib import format as npy

from evaluators.errors import InputError, did_you_mean
from evaluators.trainer.data.cache import IN_MEMORY_BYTES, ImageCache, Loader
from evaluators.trainer.data.errors import counted, some_of
from evaluators.trainer.data.images import (
    Examples,
    Part,
    Source,
    file_signature,
    names_only_a_part,
    part_of,
    words,
)
from evaluators.trainer.data.preprocessing import Arrays, Preprocessing, fit_in_bytes
from evaluators.trainer.data.settings import DataSettings
from evaluators.trainer.data.targets import Targets, are_placeholders, targets_of

_Role = Literal["x", "y"]
_ROLES: dict[str, _Role] = {
    **dict.fromkeys(("x", "image", "images", "img", "imgs", "data", "inputs"), "x"),
    **dict.fromkeys(("signal", "signals"), "x"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "y"),
}
_CLASS_NAMES = ("classnames", "labelnames", "targetnames")


def npz_source(path: Path, loader: Loader) -> Source:
    """List `x_train` and `y_train`, and any `x_val`, `y_val`, `x_test`, `y_test` and `classes`."""
    settings, archive, inputs = loader.settings, _Archive(path, loader.cache), loader.inputs
    keys = archive.keys
    arrays = _arrays_by_meaning(keys, path)

    def key(role: _Role, part: Part) -> str:
        if (role, part) not in arrays:
            raise InputError(
                f"{path} has no array '{role}_{part}', only {', '.join(archive.keys):.200}"
            )
        return arrays[role, part]

    def examples(part: Part) -> Examples:
        x, y = key("x", part), key("y", part)
        labels = targets.encode(archive.read(y), f"{path}: {y}")

        def read(rows: np.ndarray) -> Iterator[np.ndarray]:
            images = archive.mapped(x)
            if images.ndim and len(images) != len(labels):
                raise InputError(
                    f"{path}: {x} has {len(images)} {inputs.noun}s, but {y} {len(labels)} labels"
                )
            return inputs.rows_of(images, f"{path}: {x}", rows, as_floats(images, part))

        others = {} if settings.groups is not None else _columns(archive, unused, part, len(labels))
        return Examples(
            f"{path}: {x}",
            labels,
            read,
            lambda: file_signature(path.stat()),
            groups=groups.get(part),
            columns=others,
        )

    def as_floats(images: np.ndarray, part: Part) -> bool:
        """Whether a part of integers must become floats, to match the others."""
        if isinstance(inputs, Arrays):
            kinds = {archive.header(key("x", other))[1].kind for other in parts}
            return not kinds <= set("iu")
        # A part of 16-bit data may happen to be dark.
        is_wide = part != "train" and images.dtype.kind in "iu" and images.itemsize > 1
        return is_wide and not fit_in_bytes(archive.mapped(key("x", "train")))

    targets, names_key = _targets(archive, keys, key("y", "train"), path, settings)
    parts: list[Part] = ["train"]
    notes, test_origin = [], ""
    if ("x", "val") in arrays or ("y", "val") in arrays:
        if "-1" not in targets.names and are_placeholders(archive.read(key("y", "val"))):
            notes.append(f"Left out {key('x', 'val')}: it has no labels.")
        else:
            parts.append("val")
    if ("x", "test") in arrays:
        labels = archive.read(key("y", "test")) if ("y", "test") in arrays else None
        if labels is None or are_placeholders(labels):
            notes.append(f"Left out {arrays.pop(('x', 'test'))}: it has no labels.")
        else:
            test_origin = (
                f"{counted(len(np.atleast_1d(labels)), inputs.noun)} in {key('x', 'test')}"
            )
            parts.append("test")
    group_keys = {p: _groups_key(keys, settings.groups, p, path) for p in parts if settings.groups}
    groups = {part: archive.read(name).ravel() for part, name in group_keys.items()}
    for part, name in group_keys.items():
        if len(groups[part]) != len(archive.read(key("y", part))):
            raise InputError(f"{path}: {name} must have one group for each of {key('y', part)}")
    used = {names_key, *group_keys.values()}
    used |= {name for (_, part), name in arrays.items() if part != "unlabelled"}
    unused = [k for k in archive.keys if k not in used and _meaning(k) != ("x", "test")]
    if unused:
        notes.append(f"Left out {counted(len(unused), 'other array')}: {some_of(unused)}.")
    return Source(
        targets,
        Preprocessing.of(settings),
        examples("train"),
        examples("val") if "val" in parts else None,
        (lambda: examples("test")) if test_origin else None,
        test_origin,
        notes,
    )


def array_to_predict(path: Path) -> np.ndarray:
    """Return an archive's only array, or else its inputs, preferring unlabelled or test ones."""
    archive = _Archive(path, ImageCache(Path(tempfile.gettempdir())))
    arrays = _arrays_by_meaning(archive.keys, path)
    parts: tuple[Part, ...] = ("unlabelled", "test", "val", "train")
    keys = [arrays["x", part] for part in parts if ("x", part) in arrays]
    if not keys and len(archive.keys) != 1:
        raise InputError(f"it has no array 'x', only {', '.join(archive.keys):.200}")
    return archive.mapped((keys or archive.keys)[0])


def _columns(archive: "_Archive", keys: list[str], part: Part, count: int) -> dict[str, np.ndarray]:
    """Return the arrays with a value for each sample of that part, as `groups` names them."""
    found = {}
    for key in keys:
        if (part_of(key) or "train") == part:
            with suppress(InputError):  # it holds objects, and is left out anyway
                if archive.header(key)[0] in ((count,), (count, 1)):
                    name = "_".join(word for word in words(key) if part_of(word) is None)
                    found[name or key] = archive.read(key).ravel()
    return found


def _groups_key(keys: list[str], name: str, part: Part, path: Path) -> str:
    """Find an array like `patient_val` or `val_patient`, or a bare `patient` for training."""
    for key in keys:
        own = [word for word in words(key) if part_of(word) is None]
        if (own, part_of(key) or "train") == (words(name), part) or (key, part) == (name, "train"):
            return key
    wanted = name if part == "train" else f"{name}_{part}"
    raise InputError(f"`groups`: {path} has no array {wanted!r}.{did_you_mean(wanted, keys)}")


def _targets(
    archive: "_Archive", keys: list[str], labels_key: str, path: Path, settings: DataSettings
) -> tuple[Targets, str | None]:
    """Make the targets, and return the key of the array that names them, if one does."""
    labels, where = archive.read(labels_key), f"{path}: {labels_key}"
    spelt = {"".join(words(name)): name for name in keys}
    if key := spelt.get("classes"):
        return targets_of(settings, labels, where, archive.read(key).ravel().tolist()), key
    unnamed = targets_of(settings, labels, where)
    for key in filter(None, map(spelt.get, _CLASS_NAMES)):
        with suppress(InputError):
            if len(names := archive.read(key).ravel().tolist()) == len(unnamed.names):
                return targets_of(settings, labels, where, names), key
    return unnamed, None


def _meaning(key: str) -> tuple[_Role, Part] | None:
    """Tell what an array like `X_train`, `trainY` or `val_images` holds, and for which part."""
    spelt = words(key)
    for at, word in reversed(list(enumerate(spelt))):
        if role := _ROLES.get(word):
            rest = "_".join(spelt[:at] + spelt[at + 1 :])
            if not rest:
                return role, "train"
            if names_only_a_part(rest) and (part := part_of(rest)):
                return role, part
    if len(spelt) == 1 and key[0] in "xy" and (part := part_of(key[1:])):
        return _ROLES[key[0]], part
    return None


def _arrays_by_meaning(keys: list[str], path: Path) -> dict[tuple[_Role, Part], str]:
    """Of two arrays with one meaning, the one that is spelt as in the manual counts."""

    def rank(key: str) -> tuple[bool, int]:
        return key.lower().partition("_")[0] in ("x", "y"), len(words(key))

    found = {meaning: key for key in sorted(keys, key=rank) if (meaning := _meaning(key))}
    for key in keys:
        if (
            (meaning := _meaning(key))
            and key != found[meaning]
            and rank(key) == rank(found[meaning])
        ):
            raise InputError(
                f"{path} has the arrays {key} and {found[meaning]}, and either could be meant. "
                f"Call the right one {'_'.join(meaning)}."
            )
    return found


def _read_header(packed: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_first_version = npy.read_magic(packed) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(packed)


class _Archive:
    """This reads an .npz file, which is open only while an array is read."""

    def __init__(self, path: Path, cache: ImageCache) -> None:
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is not a whole .npz file: write it with numpy.savez")
        self._path, self._cache = path, cache
        with np.load(path) as arrays:
            self.keys: list[str] = list(arrays)

    def read(self, key: str) -> np.ndarray:
        with self._reading(key), np.load(self._path) as arrays:
            return np.asarray(arrays[key])

    def header(self, key: str) -> tuple[tuple[int, ...], np.dtype]:
        """Return an array's shape and type, without reading its values."""
        with self._reading(key), zipfile.ZipFile(self._path) as archive:
            with archive.open(archive.infolist()[self.keys.index(key)]) as packed:
                shape, _, dtype = _read_header(packed)
            return shape, dtype

    def mapped(self, key: str) -> np.ndarray:
        """Return an array. A large one is unpacked into a file, as it may not fit in memory."""
        with self._reading(key), zipfile.ZipFile(self._path) as archive:
            member = archive.infolist()[self.keys.index(key)]
            if member.file_size <= IN_MEMORY_BYTES:
                return self.read(key)
            with archive.open(member) as packed, self._cache.scratch_file(member.file_size) as file:
                shape, is_fortran, dtype = _read_header(packed)
                if dtype.hasobject:
                    raise ValueError("it holds Python objects")
                shutil.copyfileobj(packed, file, 2**20)
                file.flush()
                order: Literal["C", "F"] = "F" if is_fortran else "C"
                return np.asarray(np.memmap(file, dtype, "r", shape=shape, order=order))

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"{self._path}: {key} must be a plain array of numbers or text ({error})"
            ) from None
