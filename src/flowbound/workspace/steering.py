"""What a command or a page must know before it speaks to a flow: whose it is, and whether anyone will answer."""

import asyncio
import time
from contextlib import suppress

import sqlalchemy as sa
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.service import RPCError, RPCStatusCode

from flowbound.client import FlowClient
from flowbound.core import names
from flowbound.core.views import ApprovalView, FlowView
from flowbound.errors import NotFound, Refused, Unavailable
from flowbound.store import flows
from flowbound.store.database import Database
from flowbound.workspace.publishing import require_published

_CATCH_UP_SECONDS = 5


async def require_own(client: FlowClient, flow_id: str, seconds: float) -> None:
    """Workspaces may share a namespace, so an id in it may be another's flow, or no flow at all."""
    try:
        found = await asyncio.wait_for(client.temporal.get_workflow_handle(flow_id).describe(), seconds)
        if (found.workflow_type, found.task_queue) == (names.WORKFLOW, names.task_queue(client.workspace)):
            return
    except RPCError as error:
        if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
            raise Unavailable(f"No answer from Temporal: {error.message}") from None
    except (RuntimeError, TimeoutError):
        raise Unavailable("No answer from Temporal.") from None
    raise NotFound(f"There is no flow {flow_id}.")


async def has_pollers(client: FlowClient, seconds: float) -> bool:
    """Temporal lists a worker for minutes after it has died, so only False is sure."""
    request = DescribeTaskQueueRequest(
        namespace=client.temporal.namespace,
        task_queue=TaskQueue(name=names.task_queue(client.workspace)),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    with suppress(RPCError, RuntimeError, TimeoutError):
        queue = await asyncio.wait_for(client.temporal.workflow_service.describe_task_queue(request), seconds)
        return bool(queue.pollers)
    return True


def why_not_allowed(connection: sa.Connection, workspace: str, approval: ApprovalView, member: str) -> str | None:
    """By today's members, as the worker will judge it."""
    deciders = require_published(connection, workspace).workspace.deciders(tuple(approval.approvers))
    return (
        None if member in deciders else f"`{member}` may not decide this. These may: {', '.join(deciders) or 'nobody'}."
    )


def refuse_if_hopeless(connection: sa.Connection, workspace: str, approval: ApprovalView, member: str) -> None:
    """The store cannot say that a decision will stand, but it can tell of some that will not."""
    if approval.status != "pending":
        raise Refused(f"The approval was already {approval.status}.")
    if reason := why_not_allowed(connection, workspace, approval, member):
        raise Refused(reason)


async def whole(database: Database, flow: FlowView) -> FlowView:
    """A workflow's answer with no value left out. It lets the store catch up, so the next read finds no older flow."""
    if flow.origin.space and flow.origin.note:
        return flow  # The store keeps no flow of a message that dispatched nobody.
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    while time.monotonic() < deadline:
        with suppress(NotFound):
            kept = await database.read(flows.get, flow.workspace, flow.id)
            if _has_caught_up(kept, flow):
                return kept if flow.truncated or kept.status == flow.status != "running" else flow
        await asyncio.sleep(0.02)
    return flow


def _has_caught_up(kept: FlowView, flow: FlowView) -> bool:
    if kept.temporal_run_id != flow.temporal_run_id:
        return False
    if kept.ended_at:
        return True
    decided = [{approval.id for approval in each.approvals if approval.decided_at} for each in (kept, flow)]
    same_standing = kept.status == flow.status and len(kept.approvals) >= len(flow.approvals)
    return decided[0] >= decided[1] and (flow.status == "running" or same_standing)
