"""What is published: releases, function snapshots, agent versions, pauses and limits."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from flowbound.core.definitions.workspace import Limits
from flowbound.core.release import AgentVersion, Release, Snapshot
from flowbound.errors import NotFound
from flowbound.store import tables
from flowbound.store.database import put
from flowbound.store.prepared import execute


@dataclass(frozen=True)
class Head:
    """What a new flow in a workspace starts with."""

    release: str | None = None
    draft: str | None = None
    """What test flows run: the draft uploaded last, or the release if that came later."""
    limits: Limits | None = None
    """What an admin set in place of the release's own limits."""


_HEAD = sa.select(tables.workspaces).where(tables.workspaces.c.name == sa.bindparam("workspace"))
_PAUSES = sa.select(tables.pauses).where(tables.pauses.c.workspace == sa.bindparam("workspace"))


def head(connection: sa.Connection, workspace: str) -> Head:
    row = next(iter(execute(connection, _HEAD, {"workspace": workspace})), None)
    return Head(row.release, row.draft, row.limits and Limits.model_validate_json(row.limits)) if row else Head()


def published(connection: sa.Connection, workspace: str) -> Release | None:
    release_id = head(connection, workspace).release
    return release(connection, workspace, release_id) if release_id else None


def release(connection: sa.Connection, workspace: str, release_id: str) -> Release:
    return Release.model_validate_json(_body(connection, tables.releases, workspace, release_id))


def snapshot(connection: sa.Connection, workspace: str, snapshot_id: str) -> Snapshot:
    return Snapshot.model_validate_json(_body(connection, tables.snapshots, workspace, snapshot_id))


def keep(connection: sa.Connection, workspace: str, content: Release | Snapshot, now: datetime) -> None:
    table = tables.releases if isinstance(content, Release) else tables.snapshots
    put(connection, table, workspace=workspace, id=content.id, body=content.model_dump_json(), stored_at=now)


def pauses(connection: sa.Connection, workspace: str) -> dict[str, str]:
    """The reason for each paused `agent.automation`."""
    return {row.automation: row.reason for row in execute(connection, _PAUSES, {"workspace": workspace})}


def set_head(connection: sa.Connection, workspace: str, new: Head) -> None:
    limits = new.limits and new.limits.model_dump_json()
    put(connection, tables.workspaces, name=workspace, release=new.release, draft=new.draft, limits=limits)


def pause(connection: sa.Connection, workspace: str, automation: str, reason: str, now: datetime) -> None:
    put(connection, tables.pauses, workspace=workspace, automation=automation, reason=reason, paused_at=now)


def unpause(connection: sa.Connection, workspace: str, automation: str) -> None:
    connection.execute(tables.pauses.delete().filter_by(workspace=workspace, automation=automation))


def add_version(connection: sa.Connection, workspace: str, agent: str, version: AgentVersion, now: datetime) -> None:
    row = {"workspace": workspace, "agent": agent, "number": version.number, "published_at": now}
    connection.execute(tables.agent_versions.insert().values(**row, body=version.model_dump_json()))


def last_number(connection: sa.Connection, workspace: str, agent: str) -> int:
    """The number of an agent's newest version, even if the agent has been removed since; 0 if it never had one."""
    query = sa.select(sa.func.max(tables.agent_versions.c.number)).filter_by(workspace=workspace, agent=agent)
    return connection.scalar(query) or 0


def version(connection: sa.Connection, workspace: str, agent: str, number: int) -> AgentVersion:
    last = last_number(connection, workspace, agent)
    if not 1 <= number <= last:
        advice = f"Its versions are 1 to {last}." if last else "It has never been published."
        raise NotFound(f"Agent `{agent}` has no version {number}. {advice}")
    query = sa.select(tables.agent_versions.c.body).filter_by(workspace=workspace, agent=agent, number=number)
    return AgentVersion.model_validate_json(connection.execute(query).scalar_one())


def history(connection: sa.Connection, workspace: str) -> list[tuple[str, AgentVersion]]:
    """Every version of every agent that was ever published, oldest first."""
    query = sa.select(tables.agent_versions).filter_by(workspace=workspace).order_by("agent", "number")
    return [(row.agent, AgentVersion.model_validate_json(row.body)) for row in connection.execute(query)]


def snapshots_of(connection: sa.Connection, published_release: Release) -> dict[str, Snapshot]:
    """The snapshots that a release's agents run on, by id."""
    ids = {each.snapshot for each in published_release.versions.values()}
    return {each: snapshot(connection, published_release.workspace.name, each) for each in ids}


def _body(connection: sa.Connection, table: sa.Table, workspace: str, content_id: str) -> str:
    query = sa.select(table.c.body).where(table.c.workspace == workspace, table.c.id == content_id)
    body: str | None = connection.scalar(query)
    if body is None:
        raise NotFound(f"Workspace `{workspace}` has no `{content_id}` among its {table.name}.")
    return body
