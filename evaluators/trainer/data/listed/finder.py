"""Find the file that a table's cell names."""

import os
import unicodedata
from collections import defaultdict
from pathlib import Path

from evaluators.trainer.data.listing import ANY_INPUT, list_folder


class Finder:
    """A cell may leave out folders or the suffix, or begin with another machine's folders."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = list_folder(root, [], ANY_INPUT).all_images()
        self._by_path: dict[str, list[Path]] = defaultdict(list)
        self._by_ending: dict[str, list[Path]] = defaultdict(list)
        for file in self.files:
            *folders, name = _parts(file.relative_to(root).as_posix())
            for last in (name, _unpadded(name.rpartition(".")[0])):
                self._by_path["/".join([*folders, last])].append(file)
                for start in range(1, len(folders) + 1):
                    self._by_ending["/".join([*folders[start:], last])].append(file)

    def find(self, cell: str, beside: Path) -> list[Path]:
        """All that it may mean. `beside` is the table's folder."""
        if not (parts := _parts(cell)):
            return []
        if ANY_INPUT.search(cell):
            for folder in (self.root, beside):
                if os.path.isfile(file := folder / cell.replace("\\", "/")):
                    return [Path(os.path.normpath(file))]
        parts[-1] = _unpadded(parts[-1])
        whole = "/".join(parts)
        if found := self._by_path.get(whole) or self._by_ending.get(whole):
            return found
        # Only whole paths: were cat/1.jpg missing, its name alone would find dog/1.jpg.
        tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next(filter(None, map(self._by_path.get, tails)), [])


def _parts(path: str) -> list[str]:
    plain = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    return [part for part in plain.split("/") if part not in ("", ".")]


def _unpadded(stem: str) -> str:
    """A spreadsheet saves 007 as 7, and pandas may as 7.0."""
    number = stem.removesuffix(".0")
    return number.lstrip("0") or "0" if number.isdecimal() else stem
