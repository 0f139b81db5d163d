"""Copilot."""

from aiohttp import web

from flowbound.copilot import DEFAULT_CREDITS, USUAL_QUESTION
from flowbound.web.api import copilot as api
from flowbound.web.routing import Routes
from flowbound.web.templating import link
from flowbound.web.visit import Form, Visit, validated

routes = Routes()


@routes.page("/copilot", role="admin")
async def copilot(visit: Visit) -> web.Response:
    earlier, flow = await api.list_copilot_requests(visit), visit.request.query.get("flow")
    return await visit.render(
        "copilot.html", earlier=earlier, flow=flow, question=USUAL_QUESTION, credits=DEFAULT_CREDITS
    )


@routes.action("/copilot")
async def ask(visit: Visit, form: Form) -> str:
    return link("copilot", (await api.ask_copilot(visit, validated(api.CopilotQuestion, form))).id)


@routes.page("/copilot/{id}", role="admin")
async def copilot_request(visit: Visit, id: str) -> web.Response:
    return await visit.render("copilot_request.html", asked=await api.get_copilot_request(visit, id))


@routes.action("/copilot/{id}")
async def answer(visit: Visit, form: Form, id: str) -> str:
    if "code_id" in form:
        await api.agree_to_code(visit, id, validated(api.Agreement, form))
    elif "accept" in form:
        await api.accept_proposal(visit, id)
    else:
        await api.discard_copilot_request(visit, id)
    return link("copilot", id)
