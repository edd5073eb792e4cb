"""The recorder: it owns the one writing connection, and commits in groups."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream

from evo.core.rows import CheckpointRemoval, Row
from evo.store import writer
from evo.store.checkpoints import CheckpointFolders
from evo.store.directory import RunDirectory


@dataclass(frozen=True)
class Batch:
    rows: list[Row]
    on_commit: Sequence[Callable[[], None]]


def _waiting_in(mailbox: MemoryObjectReceiveStream[Batch]) -> Iterator[Batch]:
    with suppress(anyio.WouldBlock, anyio.EndOfStream):
        while True:
            yield mailbox.receive_nowait()


async def record(
    directory: RunDirectory, journal: str, mailbox: MemoryObjectReceiveStream[Batch]
) -> None:
    """Run until the mailbox is closed and empty. No cancellation can split a transaction."""
    folders = CheckpointFolders(directory.checkpoints)
    with anyio.CancelScope(shield=True), mailbox:
        async with writer.connect(directory, journal) as db:
            async for first in mailbox:
                group = [first, *_waiting_in(mailbox)]
                rows = [row for batch in group for row in batch.rows]
                await writer.commit(db, rows)
                for batch in group:
                    for follow_up in batch.on_commit:
                        follow_up()
                if removed := [row.name for row in rows if isinstance(row, CheckpointRemoval)]:
                    await anyio.to_thread.run_sync(folders.remove, removed)
