"""The API's answers to requests that had an idempotency key, kept so that a repeat gets the same one."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from flowbound.store.database import insert_for
from flowbound.store.tables import Moment, key, metadata, required

KEPT_FOR = timedelta(hours=24)

replies = sa.Table(
    "replies",
    metadata,
    key("workspace"),
    key("digest"),
    required("request"),
    required("status", sa.Integer),
    required("body"),
    required("expires_at", Moment, index=True),
)


@dataclass(frozen=True)
class Reply:
    request: str
    """A digest of what was asked."""
    status: int
    body: str


def find(connection: sa.Connection, workspace: str, digest: str) -> Reply | None:
    query = sa.select(replies).filter_by(workspace=workspace, digest=digest)
    row = connection.execute(query.where(replies.c.expires_at > datetime.now(UTC))).first()
    return Reply(row.request, row.status, row.body) if row else None


def keep(connection: sa.Connection, workspace: str, digest: str, reply: Reply) -> None:
    now = datetime.now(UTC)
    connection.execute(replies.delete().where(replies.c.expires_at <= now))
    row = asdict(reply) | {"workspace": workspace, "digest": digest, "expires_at": now + KEPT_FOR}
    connection.execute(insert_for(connection.dialect.name, replies).values(row).on_conflict_do_nothing())
