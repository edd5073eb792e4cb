"""The modeller: it fits surrogates off the event loop, and publishes them."""

from collections.abc import Callable

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream

from evo.engine.events import Event, Fitted, StartFit


async def fit_models(
    mailbox: MemoryObjectReceiveStream[StartFit], tell: Callable[[Event], None]
) -> None:
    with mailbox:
        async for fit in mailbox:
            model = await anyio.to_thread.run_sync(fit.compute, abandon_on_cancel=True)
            tell(Fitted(fit.row, model))
