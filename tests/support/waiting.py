"""Waiting for something to become true, without guessing how long it takes."""

import asyncio
import inspect
import time


async def eventually(check, *, timeout=60.0, interval=0.05, ignoring=()):
    """Call `check`, plain or async, until it returns something true, and return that.

    A failed assertion inside it, or an error of a type in `ignoring`, means "not yet". So a check made only of
    assertions must end with `return True`, or return the value it looked at.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            if inspect.isawaitable(result):
                result = await result
            assert result, f"after {timeout} s, the check still gave {result!r}"
        except (AssertionError, *ignoring):
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(interval)
        else:
            return result
