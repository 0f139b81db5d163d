"""Puts the HTTP server together."""

from aiohttp import web

from flowbound.client import FlowClient
from flowbound.settings import Settings
from flowbound.store.database import Database
from flowbound.web.bodies import MAX_BODY_BYTES
from flowbound.web.errors import errors_as_json
from flowbound.web.hooks import Hooks

SETTINGS = web.AppKey("settings", Settings)


def create_app(*, workspace: str, database: Database, flows: FlowClient, settings: Settings) -> web.Application:
    app = web.Application(middlewares=[errors_as_json], client_max_size=MAX_BODY_BYTES)
    app[SETTINGS] = settings
    app.router.add_get("/healthz", _health)
    app.router.add_post("/hooks/{agent}/{automation}", Hooks(workspace, database, flows).receive)
    return app


async def _health(_request: web.Request) -> web.Response:
    """About this process alone: restarting it would not bring Temporal or the database back."""
    return web.json_response({"status": "ok"})
