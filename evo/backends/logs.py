"""A worker's output, without secrets, in a log of bounded size."""

from contextlib import suppress
from pathlib import Path

from evaluators.redaction import Redactor, redacted

MOST_BYTES = 5_000_000
TAIL_BYTES = 2_000
UNFILED_BYTES = 100_000


class WorkerLog:
    """Keeps output in memory until it has a file. A full file replaces `<name>.1`."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._recent = b""
        self._redactor = Redactor()

    def attach(self, path: Path) -> None:
        self._path = path
        self._append(self._recent)

    def write(self, output: bytes) -> None:
        output = self._redactor.of(output)
        self._recent = (self._recent + output)[-UNFILED_BYTES:]
        self._append(output)

    def begin(self) -> None:
        """What came before is another job's, and no part of this one's tail."""
        self._recent = b""

    def with_tail(self, message: str) -> str:
        self.write(b"\n" * self._redactor.is_holding)
        tail = redacted(self._recent[-TAIL_BYTES:].decode(errors="replace").strip())
        return f"{message}. Its last output:\n{tail}" if tail else message

    def _append(self, output: bytes) -> None:
        if self._path is None or not output:
            return
        with suppress(OSError), self._path.open("ab") as file:  # a log is not worth a search
            file.write(output)
            if file.tell() > MOST_BYTES:
                self._path.replace(f"{self._path}.1")
