"""Reading records."""

from flowbound.core.data import suggest
from flowbound.core.fields import Field
from flowbound.errors import NotFound
from flowbound.store import browsing, records
from flowbound.store.records import Record
from flowbound.web.paging import Listing, PageQuery, Shape
from flowbound.web.routing import Routes
from flowbound.web.visit import Visit

routes = Routes()


class RecordTypeView(Shape):
    name: str
    description: str = ""
    fields: dict[str, Field] = {}
    count: int


@routes.api("GET", "/api/records")
async def list_record_types(visit: Visit) -> list[RecordTypeView]:
    """List the record types that are published, or that still have records."""
    types, counts = visit.release.workspace.records, await visit.read(browsing.record_counts)
    return [
        RecordTypeView(name=name, count=counts.get(name, 0), **dict(types.get(name, {})))
        for name in sorted({*types, *counts})
    ]


@routes.api("GET", "/api/records/{type}")
async def list_records(visit: Visit, type: str, query: PageQuery) -> Listing[Record]:
    """List the records of one type, newest first."""
    found = await visit.read(browsing.newest_records, type, query.place and query.place[1], query.rows)
    if not (found or query.after or type in (types := visit.release.workspace.records)):
        raise NotFound(f"No record type `{type}` is published. {suggest(type, types)}")
    return query.listing(found, lambda record: (record.created_at, record.id))


@routes.api("GET", "/api/records/{type}/{id}")
async def get_record(visit: Visit, type: str, id: str) -> Record:
    """Read a record."""
    record = await visit.read(records.get, id)
    if record is None or record.type != type:
        raise NotFound(f"There is no `{type}` record {id}.")
    return record
