"""The modeller: it fits surrogates off the event loop, and publishes them."""

from collections.abc import Callable

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream

from evo.engine.protocol import Input, StartFit


async def fit_models(
    mailbox: MemoryObjectReceiveStream[StartFit], tell: Callable[[Input], None]
) -> None:
    with mailbox:
        async for fit in mailbox:
            tell(await anyio.to_thread.run_sync(fit.run, abandon_on_cancel=True))
