"""A workspace's worker and HTTP server. Production runs each in a process of its own, and `dev` runs both."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from flowbound.client import FlowClient
from flowbound.settings import Settings
from flowbound.store.database import Database

_LAST_REQUESTS_SECONDS = 5


@dataclass(frozen=True)
class Services:
    workspace: str
    database: Database
    flows: FlowClient
    settings: Settings

    @asynccontextmanager
    async def worker(self, grace_seconds: float = 3) -> AsyncIterator[None]:
        """On leaving, work under way gets `grace_seconds` to finish. The next worker takes up the rest."""
        from flowbound.worker import running_worker

        async with running_worker(
            self.flows.temporal, self.database, self.workspace, self.settings, grace_seconds=grace_seconds
        ):
            yield

    @asynccontextmanager
    async def http(self, listener: socket.socket) -> AsyncIterator[None]:
        from aiohttp import web

        from flowbound.web.app import create_app

        app = create_app(workspace=self.workspace, database=self.database, flows=self.flows, settings=self.settings)
        # No access log: an address may carry a sign-in token.
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=_LAST_REQUESTS_SECONDS)
        await runner.setup()
        try:
            await web.SockSite(runner, listener, backlog=1024).start()
            yield
        finally:
            await runner.cleanup()
