"""Spaces, and saying something in one."""

from aiohttp import web

from flowbound.core.conversations import Space, space_name
from flowbound.store import browsing
from flowbound.store import spaces as store
from flowbound.web.api import spaces as api
from flowbound.web.paging import Listing
from flowbound.web.routing import Routes, go_to
from flowbound.web.templating import link
from flowbound.web.visit import Form, Visit, validated

routes = Routes()


@routes.page("/spaces")
async def spaces(visit: Visit) -> web.Response:
    if name := visit.request.query.get("open", "").strip():
        return go_to(visit.request, link("spaces", space_name(name)))
    mentions = await visit.read(store.mentions_of, visit.member, limit=5)
    return await visit.render("spaces.html", spaces=await api.list_spaces(visit), mentions=mentions)


@routes.page("/spaces/{name}")
async def space(visit: Visit, name: str) -> web.Response:
    """A space that nobody has spoken in yet shows empty: its first message makes it."""
    found = await visit.read(store.find, name := space_name(name))
    messages = await api.list_messages(visit, name, visit.query(api.MessageQuery)) if found else Listing([])
    models = visit.release.workspace.models
    scripted = {
        agent
        for agent, version in visit.release.versions.items()
        if version.agent.model in models and models[version.agent.model].is_scripted
    }
    open_flows = await visit.read(browsing.open_flows, {each.flow_id for each in messages.items if each.flow_id})
    return await visit.render(
        "space.html",
        name=name,
        space=found,
        messages=messages,
        scripted=scripted,
        open_flows=open_flows,
        revision=_revision(found),
    )


@routes.action("/spaces/{name}")
async def say(visit: Visit, form: Form, name: str) -> str:
    revision = _revision(await visit.read(store.find, space_name(name)))
    await api.say(visit, name, validated(api.Words, {"text": form.get("text", "").strip()}))
    return link("spaces", name, **visit.deferral(revision))


def _revision(found: Space | None) -> str:
    return str(found.message_count if found else 0)
