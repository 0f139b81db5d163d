"""Delivering a decision from a command, with or without a worker to judge it."""

from datetime import UTC, datetime
from typing import Any

from flowbound.cli.following import Follower, report
from flowbound.cli.invocation import Invocation
from flowbound.core.data import checked
from flowbound.core.requests import Decision
from flowbound.core.views import ApprovalView, FlowView
from flowbound.errors import Refused, Unavailable
from flowbound.store import flows
from flowbound.workspace.steering import refuse_if_hopeless


async def decide(call: Invocation, wait: bool, **fields: Any) -> None:
    """Deliver the decision that these fields of `Decision` describe, and print its flow."""
    decision = checked(Decision, **fields)
    approval = await call.database.read(flows.approval, call.workspace, decision.approval)
    follower = await Follower.of(call, approval.flow_id)
    try:
        await follower.client.decide(approval.flow_id, decision)
    except Unavailable:
        flow = await _leave_for_a_worker(call, follower, approval, decision, wait)
    else:
        flow = await follower.follow(wait=wait, until=lambda flow: not _is_pending(flow, approval))
    report(call, flow, waited=wait, unanswered=follower.unanswered)


async def _leave_for_a_worker(
    call: Invocation, follower: Follower, approval: ApprovalView, decision: Decision, wait: bool
) -> FlowView:
    await call.database.read(refuse_if_hopeless, call.workspace, approval, decision.by)
    sent_at = datetime.now(UTC)
    await follower.client.send_decision(approval.flow_id, decision)
    follower.note_silence()
    call.note("The decision is left with Temporal. The worker will check it and, if it is valid, apply it.")
    if not wait:
        return await call.database.read(flows.get, call.workspace, approval.flow_id)

    def refusal(flow: FlowView) -> str | None:
        ours = (each for each in flow.refused_decisions if (each.approval, each.by) == (approval.id, decision.by))
        return next((each.reason for each in ours if each.at >= sent_at), None)

    flow = await follower.follow(wait=True, until=lambda flow: not _is_pending(flow, approval) or bool(refusal(flow)))
    if _is_pending(flow, approval) and (reason := refusal(flow)):
        raise Refused(reason)
    return flow


def _is_pending(flow: FlowView, approval: ApprovalView) -> bool:
    return any(each.id == approval.id and each.status == "pending" for each in flow.approvals)
