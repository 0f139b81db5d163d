"""Speaking in a space, and starting another agent from there, inside a step's commit."""

from datetime import UTC, datetime
from typing import Literal

import sqlalchemy as sa

from flowbound.core import wakes
from flowbound.core.conversations import Message, Metadata, Space, Summons
from flowbound.core.flow.outcomes import Arrival
from flowbound.core.flow.state import FlowRef
from flowbound.core.release import Release
from flowbound.core.views import MessageView
from flowbound.store import spaces

SYSTEM = "flowbound"
_TRIGGERS = {
    "message": "Message from {}",
    "wake": "Mentioned by {}",
    "send_to_agent": "Sent to by {}",
    "ask_agent": "Asked by {}",
    "delegate_task": "Task from {}",
}


class Floor:
    """A space that this transaction holds. In a test flow it changes only here, in memory."""

    def __init__(self, connection: sa.Connection, flow: FlowRef, space: Space) -> None:
        self._connection, self._flow = connection, flow
        self.space = space
        self.said: list[MessageView] = []

    @classmethod
    def take(cls, connection: sa.Connection, flow: FlowRef, *, create: bool = False) -> "Floor | None":
        """None if the flow has no space, or that has been removed."""
        if (name := flow.origin.space) is None:
            return None
        space, now = spaces.hold(connection, flow.workspace, name), datetime.now(UTC)
        if space is None and (create or flow.test):
            space = Space(name=name, created_at=now, active_at=now)
        return cls(connection, flow, space) if space else None

    def join(self, *agents: str) -> None:
        self._save(self.space.joined_by(*agents))

    def say(
        self,
        kind: Literal["member", "agent", "system"],
        author: str,
        text: str,
        metadata: Metadata,
        *,
        in_flow: bool = True,
    ) -> int:
        """Returns the message's number."""
        space, now = self.space, datetime.now(UTC)
        number = space.message_count + 1
        speaker = author if kind == "agent" and author in space.agents else space.last_speaker
        self._save(space.model_copy(update={"message_count": number, "active_at": now, "last_speaker": speaker}))
        if not self._flow.test:
            place = {"space": space.name, "number": number, "at": now, "flow_id": self._flow.id if in_flow else None}
            message = Message(**place, author=author, kind=kind, text=text, metadata=metadata)
            spaces.add(self._connection, self._flow.workspace, message)
        self.said.append(
            MessageView(
                to=space.name,
                kind="system" if kind == "system" else "space",
                text=text,
                status="simulated" if self._flow.test else "sent",
                at=now,
            )
        )
        return number

    def _save(self, space: Space) -> None:
        self.space = space
        if not self._flow.test:
            spaces.save(self._connection, self._flow.workspace, space)


def why_not(
    connection: sa.Connection, flow: FlowRef, rate: wakes.Rate, chain: tuple[str, ...], target: str
) -> str | None:
    """Why the last agent of `chain` may not start `target`. If it may, this time counts toward their rate."""
    if reason := wakes.refusal(chain, target):
        return reason
    if flow.test or spaces.use_rate(connection, flow.workspace, rate, chain[-1], target, datetime.now(UTC)):
        return None
    return rate.refusal(chain[-1], target)


def turn_for(release: Release, agent: str, cause: str, summons: Summons, callers: tuple[str, ...] = ()) -> Arrival:
    runner = release.agent(agent).runner
    return Arrival(
        cause=cause,
        target=agent,
        trigger=_TRIGGERS[summons.via].format(summons.by),
        via=summons.via,
        callers=callers,
        runner_credits=runner.credits if runner else None,
    )


def reachable(release: Release, members: tuple[str, ...]) -> tuple[str, ...]:
    """Those who have a channel to be told on."""
    return tuple(member for member in members if release.workspace.members[member].notify)
