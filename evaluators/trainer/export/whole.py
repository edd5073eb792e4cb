"""Write several files so that all appear, or none."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from evaluators.errors import InputError


def write_whole(folder: Path, files: Mapping[str, bytes]) -> None:
    """A new folder appears in one step. Into one that exists, the finished files are moved."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        is_new = not folder.exists()
        home = folder.parent if is_new else folder
        with tempfile.TemporaryDirectory(dir=home, prefix=".partial-") as scratch:
            draft = Path(scratch, "draft")  # the scratch folder itself is private
            draft.mkdir()
            for name, content in files.items():
                with (draft / name).open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            if is_new:
                draft.rename(folder)
                return
            with ExitStack() as undo:
                for name in files:
                    undo.callback((draft / name).rename(folder / name).unlink)
                undo.pop_all()
    except OSError as error:
        raise InputError(
            f"{folder} could not be written, and is unchanged: {error.strerror or error}"
        ) from error
