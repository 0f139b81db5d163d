"""Records, by type and one at a time."""

from aiohttp import web

from flowbound.web.api import records as api
from flowbound.web.paging import PageQuery
from flowbound.web.routing import Routes
from flowbound.web.visit import Visit

routes = Routes()

_MAX_COLUMNS = 6


@routes.page("/records")
async def record_types(visit: Visit) -> web.Response:
    return await visit.render("record_types.html", types=await api.list_record_types(visit))


@routes.page("/records/{type}")
async def records(visit: Visit, type: str) -> web.Response:
    found, definition = (
        await api.list_records(visit, type, visit.query(PageQuery)),
        visit.release.workspace.records.get(type),
    )
    names = [*(definition.fields if definition else ()), *(name for record in found.items for name in record.values)]
    columns = list(dict.fromkeys(names))[:_MAX_COLUMNS]
    return await visit.render("records.html", type=type, definition=definition, records=found, columns=columns)


@routes.page("/records/{type}/{id}")
async def record(visit: Visit, type: str, id: str) -> web.Response:
    definition = visit.release.workspace.records.get(type)
    found = await api.get_record(visit, type, id)
    return await visit.render("record.html", record=found, fields=definition.fields if definition else {})
