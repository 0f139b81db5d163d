"""Signing in, roles and CSRF."""

import re
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
import sqlalchemy as sa

from flowbound.store import credentials
from flowbound.web.modules import ROUTES
from support.harness import MEMBERS, Shop, event, on

AGENTS = {"desk": {"automations": {"ask": {"action": "fn.ask"}}}}
CODE = """
async def ask(ctx):
    await ctx.approvals.request("Refund", {"amount": 20}, approvers=ctx.trigger.payload.get("approvers"))
    await ctx.records.create("note", {})
"""
SETTINGS = {"records": {"note": {}}}


async def sign_in(site, **form):
    """The cookie header, and the CSRF token that pages then carry."""
    response = await site.ask(None, "POST", "/sign-in", data=form)
    assert response.status == 303
    cookie = {"Cookie": response.headers["Set-Cookie"].partition(";")[0]}
    page = await (await site.ask(None, "GET", "/flows", headers=cookie)).text()
    return cookie, re.search(r'name="csrf" value="(\w+)"', page)[1]


async def test_all_but_health_and_signing_in_needs_a_member(shop, site):
    await shop.open(AGENTS, CODE, worker=False)
    declared = [(method, path) for routes in ROUTES for method, path, _ in routes.handlers]
    assert len(declared) > 50
    for method, path in [*declared, ("GET", "/openapi.json")]:
        for headers in ({}, {"Authorization": "Bearer fb_wrong"}):
            response = await site.ask(None, method, re.sub(r"\{\w+\}", "x", path), headers=headers)
            assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer"), path
    response = await site.ask(None, "GET", "/sign-in")
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    assert "unsafe" not in response.headers["Content-Security-Policy"]


async def test_a_link_survives_previews_and_works_once(shop, site):
    await shop.open(AGENTS, CODE, worker=False)
    link = urlsplit(await site.deployment.sign_in_link("mert"))
    for method in ("GET", "HEAD", "GET"):
        preview = await site.ask(None, method, f"{link.path}?{link.query}")
        assert (preview.status, preview.headers.get("Set-Cookie")) == (200, None)
    [code] = parse_qs(link.query)["link"]
    assert (await site.ask(None, "GET", "/api/me", headers={"Authorization": f"Bearer {code}"})).status == 401
    cookie, _ = await sign_in(site, link=code)
    assert (await site.json(None, "GET", "/api/me", headers=cookie))["member"] == "mert"
    assert (await site.ask(None, "POST", "/sign-in", data={"link": code})).status == 401


async def test_an_old_link_is_refused(shop, site, monkeypatch):
    await shop.open(AGENTS, CODE, worker=False)
    monkeypatch.setitem(credentials.LIFETIMES, "link", timedelta(seconds=-1))
    code = await shop.database.write(credentials.issue, shop.name, "ada", "link")
    assert (await site.ask(None, "POST", "/sign-in", data={"link": code})).status == 401


async def test_signing_in_leads_only_to_this_server(shop, site):
    await shop.open(AGENTS, CODE, worker=False)
    for wanted, given in {
        "/approvals?x=1": "/approvals?x=1",
        "//a.example": "/flows",
        "/\\a.example": "/flows",
    }.items():
        response = await site.ask(None, "POST", "/sign-in", data={"token": await site.token("can"), "next": wanted})
        assert response.headers["Location"] == given
        assert "HttpOnly" in response.headers["Set-Cookie"]


async def test_tokens_are_hashed_and_end_with_revocation_or_their_member(shop, site):
    await shop.open(AGENTS, CODE, worker=False)
    token = await site.token("mert")
    cookie, _ = await sign_in(site, token=token)
    rows = await shop.database.read(lambda connection: connection.execute(sa.select(credentials.credentials)).all())
    assert token.split("_")[2] not in str(rows)

    await shop.database.write(credentials.revoke, shop.name, token.split("_")[1])
    await site.json("mert", "GET", "/api/me", status=401)
    await site.json(None, "GET", "/api/me", headers=cookie, status=401)

    await site.json("can", "GET", "/api/me")
    for members in ({"ada": MEMBERS["ada"]}, MEMBERS):  # a new member of the same name inherits nothing
        await shop.open(AGENTS, CODE, worker=False, members=members)
        await site.json("can", "GET", "/api/me", status=401)


async def test_only_a_signed_in_post_from_our_own_page_decides(shop, site):
    await shop.open(AGENTS, CODE, **SETTINGS)
    flow = await shop.run("desk.ask")
    page = f"/approvals/{flow.approvals[0].id}"
    cookie, csrf = await sign_in(site, token=await site.token("mert"))
    for method in ("GET", "HEAD"):
        assert (await site.ask(None, method, f"{page}?verdict=approve")).status == 401
        assert (await site.ask(None, method, f"{page}?verdict=approve&csrf={csrf}", headers=cookie)).status == 200
    for offered, more in (("", {}), ("ğ", {}), (csrf, {"Sec-Fetch-Site": "same-site"}), (csrf, {"Origin": "null"})):
        response = await site.ask(
            None, "POST", page, data={"verdict": "approve", "csrf": offered}, headers=cookie | more
        )
        assert response.status == 403
    await site.json(None, "POST", f"/api{page}", {"approved": True}, headers=cookie, status=403)
    assert (await shop.stored(flow.id)).approvals[0].status == "pending"

    decided = await site.json(None, "POST", f"/api{page}", {"approved": True}, headers=cookie | {"X-CSRF-Token": csrf})
    assert decided["runs"][0]["approvals"][0]["by"] == "mert"
    assert (await site.ask(None, "POST", "/sign-out", data={"csrf": csrf}, headers=cookie)).status == 303
    await site.json(None, "GET", "/api/me", headers=cookie, status=401)


async def test_the_decider_is_the_signed_in_member_and_must_be_allowed(shop, site):
    await shop.open(AGENTS, CODE, **SETTINGS)
    open_to_approvers, only_for_can = await shop.run("desk.ask"), await shop.run("desk.ask", {"approvers": ["can"]})
    first, second = (f"/api/approvals/{flow.approvals[0].id}" for flow in (open_to_approvers, only_for_can))
    await site.json("can", "POST", first, {"approved": True}, status=403)
    await site.json("can", "POST", first, {"approved": True, "by": "ada"}, status=403)
    await site.json("ada", "POST", second, {"approved": True}, status=403)
    await site.json("can", "POST", second, {"approved": True})

    await site.json("can", "POST", f"/api/flows/{open_to_approvers.id}/stop", status=403)
    stopped = await site.json("mert", "POST", f"/api/flows/{open_to_approvers.id}/stop")
    assert (stopped["stop_reason"], [each["by"] for each in stopped["refused_decisions"]]) == ("manual", ["can"])
    assert "1 decision changed nothing" in await site.html("can", f"/flows/{open_to_approvers.id}")


@pytest.mark.parametrize("member", ["mert", "can"])
async def test_only_an_admin_changes_what_is_live(shop, site, member):
    await shop.open(AGENTS, CODE, worker=False)
    pause = "/agents/desk/automations/ask/pause"
    for method, path in (("PUT", "/limits"), ("DELETE", "/limits"), ("POST", "/publish"), ("POST", pause)):
        await site.json(member, method, f"/api{path}", status=403)
        assert (await site.ask(member, "POST", path, data={"runs": "5"})).status == 403
    assert "Pause" not in await site.html(member, "/agents/desk")


async def test_only_an_admin_can_stand_in_for_a_trigger(shop, site):
    events = {"open": event(), "trusted": event() | {"tool": False}}
    automations = {"tick": {"when": {"schedule": "0 0 1 1 *"}}, "pay": on("approval.decided")}
    await shop.open({"desk": {"events": events, "automations": automations}}, CODE)
    for start in ({"automation": "desk.tick"}, {"event": "desk.open"}):
        await site.json("can", "POST", "/api/flows", start, status=201)
    for start in ({"automation": "desk.pay", "input": {"data": {"approved": True}}}, {"event": "desk.trusted"}):
        await site.json("mert", "POST", "/api/flows", start, status=403)
        await site.json("ada", "POST", "/api/flows", start, status=201)


async def test_one_workspace_cannot_read_another_in_the_same_database(shop, site, serve, tmp_path):
    await shop.open(AGENTS, CODE, **SETTINGS)
    flow = await shop.run("desk.ask")
    await shop.settled(await shop.client.say("kitchen", "Hello @desk", by="ada"))
    other = await serve(
        await Shop(shop.temporal, shop.database, tmp_path / "other").open(AGENTS, CODE, worker=False, **SETTINGS)
    )

    foreign = {"Authorization": f"Bearer {await site.token('ada')}"}
    await other.json(None, "GET", "/api/flows", headers=foreign, status=401)
    for path in (
        "flows",
        "flows?agent=desk",
        "approvals",
        "records/note",
        "spaces",
        "agents/desk/automations/ask/runs",
    ):
        assert await site.json("ada", "GET", f"/api/{path}")
        assert await other.json("ada", "GET", f"/api/{path}") == []
    approval, record = flow.approvals[0].id, flow.runs[0].records[0].id
    for path in (f"flows/{flow.id}", f"approvals/{approval}", f"records/note/{record}", "spaces/kitchen/messages"):
        await other.json("ada", "GET", f"/api/{path}", status=404)
    await other.json("ada", "POST", f"/api/flows/{flow.id}/stop", status=404)
    await other.json("ada", "POST", f"/api/approvals/{approval}", {"approved": True}, status=404)
    await other.json("ada", "POST", "/api/flows", {"retry": flow.id}, status=404)
