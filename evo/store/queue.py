"""Candidates that wait to join a search. Each is a file, as only the search writes its database."""

import json
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaluators.errors import InputError
from evo.store.checkpoints import flush


@dataclass(frozen=True)
class CandidateQueue:
    folder: Path

    def put(self, given: dict[str, Any] | str) -> None:
        draft = self.folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.draft"
        try:
            self.folder.mkdir(exist_ok=True)
            draft.write_text(json.dumps(given))
            flush(draft)
            draft.rename(draft.with_suffix(".json"))
            flush(self.folder)
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}") from None

    def names(self) -> list[str]:
        """Oldest first."""
        return sorted(path.stem for path in self.folder.glob("*.json"))

    def read(self, name: str) -> Any:
        return json.loads((self.folder / f"{name}.json").read_bytes())

    def remove(self, name: str) -> None:
        (self.folder / f"{name}.json").unlink(missing_ok=True)
