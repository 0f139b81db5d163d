"""Agents, their automations and their inboxes."""

from aiohttp import web

from flowbound.web import diagram
from flowbound.web.api import agents as api
from flowbound.web.chain_map import chain_map
from flowbound.web.paging import PageQuery
from flowbound.web.routing import Routes
from flowbound.web.templating import link, pretty
from flowbound.web.visit import Form, Visit

routes = Routes()

_A_FEW = PageQuery(limit=3)


@routes.page("/agents")
async def agents(visit: Visit) -> web.Response:
    roster = await api.Roster.of(visit)
    drawings = diagram.both(chain_map(visit.release, roster.chain, roster.pauses))
    return await visit.render("agents.html", agents=roster.agents(), drawings=drawings)


@routes.page("/agents/{name}")
async def agent(visit: Visit, name: str) -> web.Response:
    found = await api.get_agent(visit, name)
    return await visit.render(
        "agent.html",
        agent=found,
        runs={each.name: await api.list_runs(visit, name, each.name, _A_FEW) for each in found.automations},
        inbox=await api.list_team_calls(visit, name, _A_FEW),
        blanks={each.key: pretty(dict.fromkeys(each.definition.fields)) for each in found.events},
    )


@routes.page("/agents/{name}/inbox")
async def inbox(visit: Visit, name: str) -> web.Response:
    calls = await api.list_team_calls(visit, name, visit.query(PageQuery))
    if not calls.items:
        visit.release.agent(name)
    return await visit.render("inbox.html", name=name, calls=calls)


@routes.page("/agents/{name}/automations/{automation}/runs")
async def automation_runs(visit: Visit, name: str, automation: str) -> web.Response:
    found = (await api.Roster.of(visit)).automation(f"{name}.{automation}")
    runs = await api.list_runs(visit, name, automation, visit.query(PageQuery))
    return await visit.render("automation.html", automation=found, runs=runs)


@routes.action("/agents/{name}/automations/{automation}/pause")
async def pause(visit: Visit, _form: Form, name: str, automation: str) -> str:
    await api.pause(visit, name, automation)
    return link("agents", name, notice=visit.deferred and "unscheduled")


@routes.action("/agents/{name}/automations/{automation}/resume")
async def resume(visit: Visit, _form: Form, name: str, automation: str) -> str:
    await api.resume(visit, name, automation)
    return link("agents", name, notice=visit.deferred and "unscheduled")
