"""Ending a long-running command in good order."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_ENDINGS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def until_signal() -> Iterator[None]:
    """SIGINT or SIGTERM leaves the block, by way of its cleanup. A second one cuts that cleanup short."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    for ending in _ENDINGS:
        loop.add_signal_handler(ending, task.cancel)
    with suppress(asyncio.CancelledError):
        yield


async def forever() -> None:
    await asyncio.Event().wait()
