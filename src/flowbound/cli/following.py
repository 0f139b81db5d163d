"""Following a flow from outside, whether or not a worker is there to run it.

The workflow's own answer says where a flow stands. The store trails it by a moment, but has every value whole.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Self

import typer
from rich.live import Live
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.envconfig import ClientConfigProfile
from temporalio.service import RPCError, RPCStatusCode

from flowbound.cli.invocation import Invocation
from flowbound.cli.tree import flow_tree, history_link
from flowbound.client import FlowClient
from flowbound.core import names
from flowbound.core.views import FlowView
from flowbound.errors import NotFound, Unavailable
from flowbound.settings import DevAddresses
from flowbound.store import flows

STOPPED_OR_FAILED = 3

_ANSWER_SECONDS = 10
_ANSWER_SECONDS_WITHOUT_POLLERS = 2
_PATIENCE_SECONDS = 20
_CATCH_UP_SECONDS = 5

Condition = Callable[[FlowView], bool]


class Follower:
    def __init__(self, call: Invocation, client: FlowClient, flow_id: str) -> None:
        self.client = client
        """It gives up soon where Temporal has seen no worker."""
        self.unanswered = False
        """A worker is needed to get any further, and none answers."""
        self._call = call
        self._flow_id = flow_id

    @classmethod
    async def of(cls, call: Invocation, flow_id: str) -> Self:
        client = await call.client()
        await _require_own(client, flow_id)
        timeout = _ANSWER_SECONDS if await _has_pollers(client) else _ANSWER_SECONDS_WITHOUT_POLLERS
        return cls(call, FlowClient(client.temporal, client.workspace, timeout=timeout), flow_id)

    async def follow(
        self, *, wait: bool, until: Condition = lambda _: True, unopened: FlowView | None = None
    ) -> FlowView:
        """The flow once `until` holds and, with `wait`, it is no longer running.

        With no worker, it is the flow as last stored or, if none has ever taken it, `unopened`.
        """

        def has_arrived(flow: FlowView) -> bool:
            return flow.ended_at is not None or (until(flow) and not (wait and flow.status == "running"))

        started = answered = time.monotonic()
        pause = 0.02
        with self._progress(wait) as show:
            while True:
                try:
                    show(flow := await self.client.get(self._flow_id))
                except Unavailable:
                    kept = await stored(self._call, self._flow_id)
                    if kept and kept.status != "running" and has_arrived(kept):
                        return kept
                    self.note_silence()
                    if not wait or time.monotonic() - answered > _PATIENCE_SECONDS:
                        return self._last_known(kept or unopened)
                else:
                    self.unanswered, answered = False, time.monotonic()
                    if has_arrived(flow) or (not wait and answered - started > _ANSWER_SECONDS):
                        return await self._whole(flow)
                await asyncio.sleep(pause := min(pause * 1.3, 0.5))

    def note_silence(self) -> None:
        if not self.unanswered:
            self._call.note(
                f"No worker answers for `{self.client.workspace}`. Flow {self._flow_id} goes on when one does: "
                "start `flowbound worker` or `flowbound dev`."
            )
        self.unanswered = True

    def _last_known(self, flow: FlowView | None) -> FlowView:
        if flow is None:
            raise Unavailable(f"Flow {self._flow_id} has been started, but no worker has taken it yet.")
        return flow

    async def _whole(self, flow: FlowView) -> FlowView:
        """Also lets the store catch up, so that the user's next command does not find an older flow there."""
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while True:
            kept = await stored(self._call, flow.id)
            if kept and _has_caught_up(kept, flow):
                return kept if flow.truncated or kept.status == flow.status != "running" else flow
            if time.monotonic() > deadline:
                return flow
            await asyncio.sleep(0.02)

    @contextmanager
    def _progress(self, wanted: bool) -> Iterator[Callable[[FlowView], None]]:
        if not (wanted and self._call.console.is_terminal):
            yield lambda _: None
            return
        with Live(console=self._call.console, transient=True) as live:
            yield lambda flow: live.update(flow_tree(flow))


async def stored(call: Invocation, flow_id: str) -> FlowView | None:
    with suppress(NotFound):
        return await call.database.read(flows.get, call.workspace, flow_id)
    return None


def report(call: Invocation, flow: FlowView, *, waited: bool = False, unanswered: bool = False) -> None:
    """Print a flow and, after `--wait`, exit with the status that says how it went."""
    call.result(flow, flow_tree(flow), *_footer(call, flow))
    if waited and unanswered:
        raise Unavailable(
            f"Gave up waiting: no worker runs, or Temporal is down. Try `flowbound show {flow.id} --wait`."
        )
    if waited and (flow.status == "stopped" or flow.failed_runs):
        raise typer.Exit(STOPPED_OR_FAILED)


def _footer(call: Invocation, flow: FlowView) -> Iterator[str]:
    if pending := [approval for approval in flow.approvals if approval.status == "pending"]:
        yield f"To decide: flowbound approve {pending[0].id} --as MEMBER"
    if ui_url := call.settings.temporal_ui_url:
        namespace = (not DevAddresses.find(call.folder) and ClientConfigProfile.load().namespace) or "default"
        yield f"History in Temporal UI: {history_link(ui_url, namespace, flow)}"


def _has_caught_up(kept: FlowView, flow: FlowView) -> bool:
    if kept.temporal_run_id != flow.temporal_run_id:
        return False
    if kept.ended_at:
        return True
    decided = [{approval.id for approval in each.approvals if approval.decided_at} for each in (kept, flow)]
    same_standing = kept.status == flow.status and len(kept.approvals) >= len(flow.approvals)
    return decided[0] >= decided[1] and (flow.status == "running" or same_standing)


async def _require_own(client: FlowClient, flow_id: str) -> None:
    """Workspaces may share a namespace, so an id in it may be another's flow, or no flow at all."""
    try:
        handle = client.temporal.get_workflow_handle(flow_id)
        found = await handle.describe(rpc_timeout=timedelta(seconds=_ANSWER_SECONDS))
        if (found.workflow_type, found.task_queue) == (names.WORKFLOW, names.task_queue(client.workspace)):
            return
    except RPCError as error:
        if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
            raise Unavailable(f"No answer from Temporal: {error.message}") from None
    raise NotFound(f"There is no flow {flow_id}.")


async def _has_pollers(client: FlowClient) -> bool:
    """Temporal lists a worker for minutes after it has died, so only False is sure."""
    request = DescribeTaskQueueRequest(
        namespace=client.temporal.namespace,
        task_queue=TaskQueue(name=names.task_queue(client.workspace)),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    with suppress(RPCError):
        service = client.temporal.workflow_service
        return bool((await service.describe_task_queue(request, timeout=timedelta(seconds=_ANSWER_SECONDS))).pollers)
    return True
