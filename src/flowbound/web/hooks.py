"""`POST /hooks/{agent}/{automation}`: a delivery from outside starts a flow."""

import asyncio
import os
import time
from typing import Any

import sqlalchemy as sa
import structlog
from aiohttp import web

from flowbound.client import FlowClient
from flowbound.core.data import parse, plain
from flowbound.core.definitions.automation import Automation, Webhook
from flowbound.core.release import Release
from flowbound.core.requests import MAX_INPUT_BYTES, Start
from flowbound.core.rules import Rule, first_failing
from flowbound.errors import InvalidInput, NotFound, Refused, Unavailable
from flowbound.store import catalog
from flowbound.store.database import Database
from flowbound.web import bodies, signatures
from flowbound.web.errors import Unauthenticated

log = structlog.get_logger()

# Senders commonly give up after ten seconds, and should hear the 503 before that.
_ANSWER_SECONDS = 5

_Entrance = tuple[Webhook, tuple[Rule, ...]]


class Hooks:
    def __init__(self, workspace: str, database: Database, flows: FlowClient) -> None:
        self._workspace = workspace
        self._database = database
        self._flows = flows
        self._latest: tuple[str, Release] | None = None

    async def receive(self, request: web.Request) -> web.Response:
        body = await bodies.read_body(request)
        name = f"{request.match_info['agent']}.{request.match_info['automation']}"
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                return await self._deliver(name, request, body)
        except (Unavailable, TimeoutError) as error:
            # The cause names hosts inside, which are not the sender's business.
            log.warning("webhook not taken", automation=name, cause=str(error) or "timed out")
            raise Unavailable("Temporal or the database did not answer. Send the delivery again later.") from None

    async def _deliver(self, name: str, request: web.Request, body: bytes) -> web.Response:
        automation, pause_reason = await self._database.read(self._look_up, name)
        entrances = _authenticated(name, automation, request, body)
        if not automation.enabled:
            raise Refused(f"`{name}` is switched off, so no flow was started.")
        if pause_reason is not None:
            raise Refused(f"`{name}` is paused, so no flow was started. Send the delivery again once it is resumed.")
        for webhook, rules in entrances:
            payload = _payload(webhook, request, body)
            if (failed := first_failing(rules, payload)) is None:
                flow_id = await self._flows.start(
                    Start(automation=name, input=payload, via="webhook"),
                    idempotency_key=signatures.delivery_id(webhook.scheme, request.headers, payload),
                )
                log.info("webhook taken", automation=name, flow=flow_id)
                return web.json_response({"flow_id": flow_id}, status=202)
        return web.json_response({"flow_id": None, "rule": str(failed)})

    def _look_up(self, connection: sa.Connection, name: str) -> tuple[Automation, str | None]:
        """The published automation, and why it is paused if it is."""
        release = self._published(connection)
        automation = release.automations.get(name) if release else None
        if automation is None or not any(trigger.webhook for trigger in automation.when):
            raise NotFound("No published automation takes webhooks at this address.")
        return automation, catalog.pauses(connection, self._workspace).get(name)

    def _published(self, connection: sa.Connection) -> Release | None:
        if (release_id := catalog.head(connection, self._workspace).release) is None:
            return None
        latest = self._latest
        if latest is None or latest[0] != release_id:
            latest = self._latest = release_id, catalog.release(connection, self._workspace, release_id)
        return latest[1]


def _authenticated(name: str, automation: Automation, request: web.Request, body: bytes) -> list[_Entrance]:
    """The automation's webhook triggers whose secret the sender has proved. There is at least one."""
    entrances, refusals = [], []
    for trigger in automation.when:
        if webhook := trigger.webhook:
            secret = os.environ.get(webhook.secret_env, "").strip()
            try:
                signatures.verify(webhook.scheme, secret, request.headers, body, time.time())
                entrances.append((webhook, trigger.rules))
            except Unauthenticated as error:
                refusals.append(str(error))
            except InvalidInput as error:
                log.error("webhook secret unusable", automation=name, variable=webhook.secret_env, cause=str(error))
                refusals.append("The server has no usable secret for this webhook. Its log names the variable.")
    if not entrances:
        raise Unauthenticated(" ".join(dict.fromkeys(refusals)))
    return entrances


def _payload(webhook: Webhook, request: web.Request, body: bytes) -> Any:
    payload = bodies.decode(body, request.content_type)
    # GitHub's forms have one field, which holds the JSON.
    is_github_form = webhook.scheme == "github" and request.content_type == bodies.FORM
    if is_github_form and body.startswith(b"payload=") and isinstance(payload["payload"], str):
        payload = parse(payload["payload"])
    return plain(payload, "the body", MAX_INPUT_BYTES)
