"""What is published: releases, function snapshots, agent versions, pauses and limits."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from flowbound.core.definitions.workspace import Limits
from flowbound.core.release import Release, Snapshot
from flowbound.errors import NotFound
from flowbound.store import tables
from flowbound.store.database import put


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
    row = connection.execute(_HEAD, {"workspace": workspace}).first()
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
    return {row.automation: row.reason for row in connection.execute(_PAUSES, {"workspace": workspace})}


def _body(connection: sa.Connection, table: sa.Table, workspace: str, content_id: str) -> str:
    query = sa.select(table.c.body).where(table.c.workspace == workspace, table.c.id == content_id)
    body: str | None = connection.scalar(query)
    if body is None:
        raise NotFound(f"Workspace `{workspace}` has no `{content_id}` among its {table.name}.")
    return body
