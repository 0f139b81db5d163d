"""Running ahead: one activity takes a chain of quick runs, without going back to the workflow between them.

The activity gets a copy of the flow's state, and lets the same machine admit each next run. The workflow then applies
the same outcomes in the same order to the original, and so comes to the same decisions.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime

from flowbound.core.flow import machine, messages
from flowbound.core.flow.messages import Batch, Report
from flowbound.core.flow.outcomes import Outcome
from flowbound.core.flow.state import FlowState, Step

# Beyond this, copying the state costs more than going back to the workflow.
_MOST_ROWS = 64


def copy_for(state: FlowState, steps: Sequence[Step]) -> FlowState | None:
    """The state to send along with these steps, if their activity may run ahead. It is good only for encoding."""
    if len(steps) > 1 or steps[0].kind != "quick" or state.unsaved_approvals:
        return None
    is_small = len(state.runs) + len(state.steps) + len(state.approvals) <= _MOST_ROWS
    return state.model_copy(update={"details": []}) if is_small else None


def follow(state: FlowState, report: Report) -> Batch | None:
    """Apply a run's report to the copy. Returns the next run, if a lone quick one is what the workflow would start."""
    if any(each.lost or each.slot == "queued" or each.retry_in is not None for each in report.outcomes.values()):
        return None
    state.plans |= report.plans
    machine.complete(state, report.outcomes)
    steps = machine.next_local(state)
    if not (steps and copy_for(state, steps)):
        return None
    return Batch(flow=state.ref, jobs=(messages.job(state, steps[0]),), room=machine.room(state))


def catch_up(state: FlowState, outcomes: Mapping[str, Outcome], now: datetime, *, ran_ahead: bool) -> None:
    """Apply what quick runs reported. Time passes only after those that the copy acted on, as it stood still there."""
    last = dict(outcomes)
    for step in list(outcomes)[:-1] if ran_ahead else ():
        machine.complete(state, {step: last.pop(step)})
    if now < state.ref.deadline:
        machine.tick(state, now)
    machine.complete(state, last)
