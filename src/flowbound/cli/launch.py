"""Starting a flow from a command, and printing it."""

from typing import Any

from flowbound.cli.following import Follower, report
from flowbound.cli.invocation import Invocation
from flowbound.cli.options import checked
from flowbound.core.requests import Start
from flowbound.store import catalog
from flowbound.workspace.draft import read_draft
from flowbound.workspace.launch import Launcher
from flowbound.workspace.publishing import require_published


class Launch(Launcher):
    def __init__(self, call: Invocation, *, test: bool) -> None:
        self._call, self._test = call, test
        with call.database.reading() as connection:
            live = catalog.published(connection, call.workspace)
            runs = read_draft(call.folder, live) if test else live or require_published(connection, call.workspace)
        super().__init__(call.database, runs)

    async def start_and_report(self, idempotency_key: str | None, wait: bool, **fields: Any) -> None:
        """Start the flow that these fields of `Start` describe, and print it."""
        request = checked(Start, **fields, test=self._test)
        unopened = await self.start(await self._call.client(), request, idempotency_key)
        follower = await Follower.of(self._call, unopened.id)
        flow = await follower.follow(wait=wait, unopened=unopened)
        report(self._call, flow, waited=wait, unanswered=follower.unanswered)
