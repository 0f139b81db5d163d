"""Credits. What is spent and what is reserved never add up to more than the limit."""

from decimal import Decimal
from typing import Literal

from flowbound.core.flow.state import FlowState, Run, Step


def fit(state: FlowState, cost: Decimal) -> Literal["now", "later", "never"]:
    """Whether `cost` fits now, might once the model calls under way have settled, or cannot."""
    left = state.ref.limits.credits - state.totals.spent
    if cost > left:
        return "never"
    return "now" if cost <= left - state.reserved else "later"


def charge(state: FlowState, run: Run, agent: str, credits: Decimal) -> None:
    totals = state.totals
    totals.spent += credits
    totals.by_agent[agent] = totals.by_agent.get(agent, Decimal(0)) + credits
    run.credits += credits
    state.touch(run)


def fund(state: FlowState, step: Step, run: Run, agent: str) -> None:
    """Reserve for a model call, or charge a flat cost. The caller has seen that it fits."""
    step.funded = True
    if step.kind == "model":
        state.reserved += step.cost
    else:
        charge(state, run, agent, step.cost)


def settle(state: FlowState, step: Step, run: Run, agent: str, credits: Decimal) -> None:
    """Replace a model call's reservation by its real cost."""
    if step.funded:
        state.reserved -= step.cost
    room = state.ref.limits.credits - state.totals.spent - state.reserved
    if credits > room:
        # Only a provider that ignores the request's own bounds gets here. Say so, rather than hide the money.
        state.totals.overrun += credits - room
        state.stop("credits")
    charge(state, run, agent, min(credits, room))
