"""Sending a message from a command. Unlike other starts, it may turn out to be no flow."""

import asyncio
from contextlib import suppress
from typing import Any

from flowbound.cli.following import Follower, report
from flowbound.cli.invocation import Invocation
from flowbound.cli.options import checked
from flowbound.core.requests import Start
from flowbound.errors import InvalidInput, Unavailable
from flowbound.store import catalog
from flowbound.workspace.draft import read_draft
from flowbound.workspace.launch import Launcher
from flowbound.workspace.publishing import require_published

_NOTIFYING_SECONDS = 10


class Speaker:
    def __init__(self, call: Invocation, *, test: bool) -> None:
        self._call = call
        with call.database.reading() as connection:
            live = catalog.published(connection, call.workspace)
            runs = read_draft(call.folder, live) if test else live or require_published(connection, call.workspace)
        self.launcher = Launcher(call.database, runs)

    async def speak(self, idempotency_key: str | None, wait: bool, **fields: Any) -> None:
        """Send the message that these fields of `Start` describe, and print its flow."""
        if not fields["text"].strip():
            raise InvalidInput("The message is empty.")
        request = checked(Start, **fields)
        unopened = await self.launcher.start(await self._call.client(), request, idempotency_key)
        follower = await Follower.of(self._call, unopened.id)
        flow = unopened
        with suppress(Unavailable):  # the follower says so, and may yet hear from a worker that is starting
            flow = await follower.client.get(flow.id)
        if not flow.origin.note:
            flow = await follower.follow(wait=wait, unopened=unopened)
        if flow.origin.note:
            with suppress(TimeoutError):  # mentioned members are being told
                await asyncio.wait_for(follower.client.result(flow.id), _NOTIFYING_SECONDS)
            self._call.result(None, flow.origin.note)
        else:
            report(self._call, flow, waited=wait, unanswered=follower.unanswered)
