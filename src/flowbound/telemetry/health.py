"""A worker's health, over HTTP."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

import sqlalchemy as sa
from aiohttp import web
from temporalio.client import Client
from temporalio.service import RPCError

from flowbound.errors import Unavailable
from flowbound.store.database import Database

_PATIENCE_SECONDS = 2


@asynccontextmanager
async def serving_health(listener: socket.socket, temporal: Client, database: Database) -> AsyncIterator[None]:
    """`/healthz` asks only the process, since a restart would not mend an outage. `/readyz` asks what it depends on."""

    async def alive(_: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def ready(_: web.Request) -> web.Response:
        answers = await asyncio.gather(
            _answers(temporal.service_client.check_health()),
            _answers(database.read(lambda connection: connection.scalar(sa.select(1)))),
        )
        body = {name: "ok" if ok else "away" for name, ok in zip(("temporal", "database"), answers, strict=True)}
        return web.json_response(body, status=200 if all(answers) else 503)

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()


async def _answers(question: Awaitable[object]) -> bool:
    try:
        return bool(await asyncio.wait_for(question, _PATIENCE_SECONDS))
    except (RPCError, Unavailable, TimeoutError):
        return False
