"""What `fit` keeps of its own trainings, beside the search's checkpoints."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from evaluators.trainer.export.whole import write_whole
from evaluators.trainer.training.loop import read_checkpoint


class Kept:
    """One file, which counts only for the same data and whatever else `about` says."""

    def __init__(self, file: Path, about: str) -> None:
        self._file, self._about = file, about

    def read(self) -> Any:
        """None if it is absent, damaged or of something else: the work is then done again."""
        try:
            about, content = read_checkpoint(self._file)
        except (OSError, EOFError, RuntimeError, ValueError, pickle.UnpicklingError):
            return None
        return content if about == self._about else None

    def write(self, content: Any) -> None:
        torch.save((self._about, content), stream := io.BytesIO())
        write_whole(self._file.parent, {self._file.name: stream.getvalue()})
