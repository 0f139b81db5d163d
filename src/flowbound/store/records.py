"""Records: the typed rows that runs create, update and query."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from flowbound.store import tables

_records = tables.records.c
_NUL = "\0"
"""No record holds one, and PostgreSQL refuses to look for it."""


class Record(BaseModel):
    id: str
    type: str
    values: dict[str, Any]
    flow_id: str
    """The flow that wrote it last."""
    created_at: datetime
    updated_at: datetime


def get(connection: sa.Connection, workspace: str, record_id: str) -> Record | None:
    if _NUL in record_id:
        return None
    query = sa.select(tables.records).where(_records.workspace == workspace, _records.id == record_id)
    row = connection.execute(query).first()
    return _record(row) if row else None


def listed(
    connection: sa.Connection, workspace: str, record_type: str, *, texts: Mapping[str, str] | None = None
) -> list[Record]:
    """Records of one type, oldest first. `texts` narrows them to those whose fields hold exactly these texts."""
    if any(_NUL in text for text in (texts or {}).values()):
        return []
    query = sa.select(tables.records).where(_records.workspace == workspace, _records.type == record_type)
    for field, text in (texts or {}).items():
        query = query.where(_records.body[field].as_string() == text)
    return [_record(row) for row in connection.execute(query.order_by(_records.position))]


def create(connection: sa.Connection, workspace: str, record: Record) -> None:
    row = record.model_dump(exclude={"values", "flow_id"}) | {"body": record.values, "workflow_id": record.flow_id}
    connection.execute(tables.records.insert(), row | {"workspace": workspace})


def update(connection: sa.Connection, workspace: str, record: Record) -> None:
    statement = tables.records.update().where(_records.workspace == workspace, _records.id == record.id)
    connection.execute(statement.values(body=record.values, workflow_id=record.flow_id, updated_at=record.updated_at))


def _record(row: sa.Row[*tuple[Any, ...]]) -> Record:
    return Record(
        id=row.id,
        type=row.type,
        values=row.body,
        flow_id=row.workflow_id,
        created_at=row.created_at,
        updated_at=row.updated_at,
    )
