"""Calling a user's function, plain or async, with its context."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import aiohttp

from flowbound.functions.context import Approvals, Context, Events, Records
from flowbound.functions.threads import in_thread


async def call(function: Callable[..., Any], context: Context, arguments: Mapping[str, Any]) -> Any:
    try:
        if inspect.iscoroutinefunction(function):
            result = await function(context, **arguments)
            context.refuse_unawaited()
            return result
        result = await in_thread(function, _Blocking(context, asyncio.get_running_loop()), **arguments)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("it returned a coroutine; write it, and any decorator around it, with `async def`")
        return result
    except (SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            context.give_up()
            raise
        # The function raised it itself, and must not pass for a worker that is shutting down.
        raise RuntimeError(f"it raised {error!r}") from error
    finally:
        await context.aclose()


class _Blocking:
    """The context as a plain `def` sees it: each use is carried out on the event loop, and waited for."""

    _WRAPPED = (Events, Approvals, Records, aiohttp.ClientSession, aiohttp.ClientResponse)

    def __init__(self, target: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._target, self._loop = target, loop

    def __getattr__(self, name: str) -> Any:
        return self._on_loop(getattr, self._target, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._on_loop(self._target, *args, **kwargs)

    def __enter__(self) -> Any:
        return self.__getattr__("__aenter__")()

    def __exit__(self, *error: object) -> None:
        self.__getattr__("__aexit__")(*error)

    def _on_loop(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        async def use() -> Any:
            result = function(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        result = asyncio.run_coroutine_threadsafe(use(), self._loop).result()
        return (
            _Blocking(result, self._loop) if inspect.ismethod(result) or isinstance(result, self._WRAPPED) else result
        )
