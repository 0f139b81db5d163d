"""A member's message opens a flow: it is stored, and the agents that are to answer it are found."""

from datetime import UTC, datetime

import sqlalchemy as sa

from flowbound.activities.conversations.floor import Floor, reachable, turn_for
from flowbound.core import mentions, wakes
from flowbound.core.conversations import Metadata, Summons, space_name
from flowbound.core.flow.details import Details
from flowbound.core.flow.outcomes import Outcome
from flowbound.core.flow.state import FlowRef
from flowbound.core.release import Release
from flowbound.core.requests import Start
from flowbound.core.views import Origin
from flowbound.errors import InvalidInput
from flowbound.store import once, retention, tables

_REMEMBERED_HOURS = 168


def origin_of(start: Start) -> Origin:
    if not (start.text or "").strip():
        raise InvalidInput("The message is empty.")
    if start.space is None:
        return Origin(kind="message", name=start.agent, customer=start.customer, by=start.by)
    if start.agent or start.customer_name:
        raise InvalidInput("`agent` and `customer_name` go with `customer`. In a space, mention the agent in `text`.")
    space = space_name(start.space)
    return Origin(kind="message", name=space, space=space, by=start.by)


def from_member(
    connection: sa.Connection, release: Release, flow: FlowRef, start: Start, step: str
) -> tuple[Outcome, str | None]:
    """The opening step's outcome and, if nobody is dispatched, why."""
    author, text, now = start.by or "", start.text or "", datetime.now(UTC)
    floor = Floor.take(connection, flow, create=True)
    assert floor
    found = mentions.by_person(text, release.versions, release.workspace.members)
    floor.join(*found.agents)
    space = floor.space
    roster = [agent for agent in space.agents if agent in release.versions]
    responder = wakes.responder(roster, space.last_speaker, space.owner, wakes.subordinates(release))
    agents = (found.agents or ((responder,) if responder else ())) if found.rest else ()

    number = 0
    # A flow that dispatches nobody is erased with its ledger, so this key is what keeps a replay from saying it again.
    if agents or flow.test or once.use_dedupe_key(connection, flow.workspace, "", flow.key, _REMEMBERED_HOURS, now):
        metadata = Metadata(agents=found.agents, members=found.members)
        number = floor.say("member", author, text, metadata, in_flow=bool(agents))
    summons = Summons(
        via="message", by=author, text=found.rest, typed=text, space=space.name, mode=space.mode, before=number
    )
    cause = summons.raised(f"{step}/0")
    outcome = Outcome(
        arrivals=tuple(turn_for(release, agent, cause.id, summons) for agent in agents),
        mentioned=reachable(release, found.members),
        details=Details(step=step, at=now, raised=(cause,)),
    )
    why = "no agent is in the space yet. Mention one." if found.rest else "the message has nothing but mentions."
    return outcome, None if agents else f"Nobody was dispatched: {why}"


def erase_if_undispatched(connection: sa.Connection, flow: FlowRef) -> None:
    """A message that dispatched nobody needed a workflow to store it and to tell members, but it is no flow."""
    if flow.origin.space and flow.origin.note:
        for table in retention.tables_of_a_flow():
            connection.execute(table.delete().where(table.c.flow == flow.key))
        connection.execute(tables.flows.delete().where(tables.flows.c.key == flow.key))
