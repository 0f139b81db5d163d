"""Keeping users' code off the worker's event loop, where one blocking call would stop every heartbeat."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Like `asyncio.to_thread`, but a call that never returns neither uses up a pool nor keeps the process alive."""
    result: Future[T] = Future()

    def call() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(function(*args, **kwargs))
            except BaseException as error:
                # A task cannot pass on SystemExit, and a future cannot hold StopIteration.
                passable = isinstance(error, Exception) and not isinstance(error, StopIteration)
                result.set_exception(error if passable else RuntimeError(f"it raised {error!r}"))

    threading.Thread(target=contextvars.copy_context().run, args=[call], name="function", daemon=True).start()
    return await asyncio.wrap_future(result)


class FunctionLoop:
    """The one event loop that all of a worker's functions share, so that they can also share pools and clients."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, name="functions", daemon=True).start()

    async def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._loop))

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _serve(self) -> None:
        # On leaving, the runner cancels what is still running, and lets it unwind.
        with asyncio.Runner(loop_factory=lambda: self._loop):
            while True:
                with suppress(SystemExit):  # from a task that some function left behind
                    return self._loop.run_forever()
