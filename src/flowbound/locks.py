"""Locks between processes of one machine. The system lets go of them however their holder ends."""

import asyncio
import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO


@asynccontextmanager
async def hold(path: Path, *, wait_seconds: float | None = None) -> AsyncIterator[None]:
    """Raises TimeoutError if another process still has the lock after `wait_seconds`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        async with asyncio.timeout(wait_seconds):
            while not _take(file, fcntl.LOCK_EX):  # noqa: ASYNC110 (a blocking flock could not be cancelled)
                await asyncio.sleep(0.05)
        yield


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    with path.open() as file:
        return not _take(file, fcntl.LOCK_SH)


def _take(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
