"""The tools by which one agent starts another's turn. A model sees each one's parameters and docstring."""

from functools import partial
from typing import Annotated

import sqlalchemy as sa
from pydantic import Field

from flowbound.activities.conversations.floor import SYSTEM, Floor, turn_for, why_not
from flowbound.activities.work import Work
from flowbound.core import wakes
from flowbound.core.conversations import Metadata, Summons, TaskNote
from flowbound.core.data import clip
from flowbound.core.flow.admission import run_id
from flowbound.core.flow.outcomes import Outcome
from flowbound.core.requests import MAX_MESSAGE_CHARACTERS
from flowbound.core.views import Via
from flowbound.errors import Refused

AgentName = Annotated[str, Field(max_length=65, description="Its exact name.")]
Text = Annotated[str, Field(pattern=r"\S", max_length=MAX_MESSAGE_CHARACTERS, description="All that it needs to know.")]
Patience = Annotated[float, Field(gt=0, le=86_400)]


async def send_to_agent(work: Work, agent: AgentName, message: Text) -> Outcome:
    """Send another agent a message, one way. It acts on it, and you hear nothing back."""
    return _hand_over(work, "send_to_agent", agent, message)


async def ask_agent(work: Work, agent: AgentName, question: Text, timeout_seconds: Patience = 600) -> Outcome:
    """Ask another agent, and wait for its answer."""
    return _hand_over(work, "ask_agent", agent, question, timeout_seconds)


async def delegate_task(work: Work, agent: AgentName, task: Text) -> Outcome:
    """Give another agent a task, without waiting. Its result is posted in the space."""
    return _hand_over(work, "delegate_task", agent, task)


def _hand_over(work: Work, via: Via, agent: str, text: str, wait: float | None = None) -> Outcome:
    target, own = agent.removeprefix("@"), Summons.of(work.cause)
    if work.release.agent(target).runner and not work.flow.origin.space:
        raise Refused(f"`{target}` is an outside coding agent, and works only in a space.")
    summons = Summons(via=via, by=work.agent_name, text=text, mode=own.mode if own else "act")
    work.on_commit.append(partial(_start, work, target, summons, wait))
    return Outcome()


def _start(
    work: Work, target: str, summons: Summons, wait: float | None, connection: sa.Connection, _outcome: Outcome
) -> Outcome:
    floor, chain = Floor.take(connection, work.flow), (*work.run.callers, work.agent_name)
    if reason := why_not(connection, work.flow, wakes.HANDOFFS, chain, target):
        return work.failed(f"Refused: {reason}.")
    if floor:
        summons = summons.model_copy(update={"space": floor.space.name, "before": floor.space.message_count + 1})
    cause = summons.raised(f"{work.step.id}/0")
    run = run_id(cause.id, target)
    if floor and summons.via == "delegate_task":
        note = Metadata(run=work.run.id, task=TaskNote(run=run, agent=target, by=summons.by, status="started"))
        floor.say("system", SYSTEM, f"{summons.by} gave {target} task {run}: {clip(summons.text, 300)}", note)
    text = f"{target} has it, as {'task' if summons.via == 'delegate_task' else 'run'} {run}."
    return Outcome(
        arrivals=(turn_for(work.release, target, cause.id, summons, chain).model_copy(update={"wait_seconds": wait}),),
        details=work.details(text=text, raised=[cause], messages=floor.said if floor else []),
    )
