"""Starting a flow from a command. What the store can refuse is refused first, as a worker may be a while."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, TypeVar

from flowbound.cli.following import Follower, report
from flowbound.cli.invocation import Invocation
from flowbound.cli.options import checked
from flowbound.core.data import clip, suggest
from flowbound.core.requests import Start
from flowbound.core.views import FlowLimits, FlowView, Origin
from flowbound.errors import NotFound
from flowbound.store import catalog
from flowbound.workspace.draft import read_draft
from flowbound.workspace.publishing import require_published, upload_draft

T = TypeVar("T")


class Launch:
    def __init__(self, call: Invocation, *, test: bool) -> None:
        self._call = call
        with call.database.reading() as connection:
            live = (catalog.published if test else require_published)(connection, call.workspace)
            self._admins_limits = catalog.head(connection, call.workspace).limits
        self._draft = read_draft(call.folder, live) if test else None
        release = self._draft.release if self._draft else live
        assert release
        self.release = release
        """What the flow will run."""

    def find(self, kind: str, name: str, known: Mapping[str, T]) -> T:
        if name not in known:
            where = "in the draft" if self._draft else "published"
            raise NotFound(f"No {kind} `{clip(name, 200)}` is {where}. {suggest(name, known)}")
        return known[name]

    async def start(self, idempotency_key: str | None, wait: bool, **fields: Any) -> None:
        """Start the flow that these fields of `Start` describe, and print it."""
        request = checked(Start, **fields, test=bool(self._draft), draft=self.release.id if self._draft else None)
        client = await self._call.client()
        if self._draft:
            upload_draft(self._call.database, self._draft)
            # A trial must not stand in for the real flow that is started with the same key afterwards.
            idempotency_key = idempotency_key and f"test:{idempotency_key}"
        flow_id = await client.start(request, idempotency_key=idempotency_key)
        follower = await Follower.of(self._call, flow_id)
        flow = await follower.follow(wait=wait, unopened=self._unopened(flow_id, request))
        report(self._call, flow, waited=wait, unanswered=follower.unanswered)

    def _unopened(self, flow_id: str, request: Start) -> FlowView:
        """All that is known of a flow before a worker has taken it."""
        return FlowView(
            id=flow_id,
            workspace=self._call.workspace,
            status="running",
            stop_reason=None,
            test=request.test,
            origin=Origin(
                kind="manual" if request.automation else "event" if request.event else "message",
                name=request.automation or request.event or request.space or request.agent,
                note="No worker has taken it yet.",
            ),
            steps=0,
            run_count=0,
            failed_runs=0,
            credits=Decimal(0),
            overrun=Decimal(0),
            limits=FlowLimits(**dict(self._admins_limits or self.release.workspace.limits)),
            agents=[],
            quiet=False,
            temporal_run_id="",
            started_at=datetime.now(UTC),
            ended_at=None,
            event=None,
            runs=[],
            refused_decisions=[],
            truncated=False,
        )
