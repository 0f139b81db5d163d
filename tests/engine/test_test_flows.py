import sqlalchemy as sa

from flowbound.store import tables
from support.harness import MEMBERS, calls, event, on, outline, scripted
from support.receivers import WebhookReceiver

CODE = """
import os

async def go(ctx):
    await ctx.events.publish("low", {}, dedupe_key="k")
    await ctx.records.create("note", {"text": "published code"})
    async with ctx.http.post(os.environ["OUTSIDE"], json={}) as response:
        response.raise_for_status()
    return await ctx.effect("charge", mark, "charged", simulated="pretended")

async def refund(ctx):
    mark("refunded")

async def read(ctx):
    return [note["values"]["text"] for note in await ctx.records.find("note")]
"""
OUTSIDE = {"kind": "webhook", "url_env": "OUTSIDE"}
TASK = {"prompt": "Refund.", "allow": ["refund"], "allow_writes": True}
AGENTS = {
    "stock": {"events": {"low": event()}, "automations": {"go": {"action": "fn.go"}}},
    "main": {
        "channels": {"managers": OUTSIDE},
        "tools": {"refund": {"function": "fn.refund", "writes": True, "approval": True}},
        "automations": {"think": on("stock.low", task=TASK, notify={"channel": "managers"}, enabled=False)},
    },
    "menu": {"automations": {"read": on("approval.decided", action="fn.read")}},
}
WORKSPACE = {
    "records": {"note": {"fields": {"text": {"type": "text"}}}},
    "members": MEMBERS | {"mert": {"role": "approver", "notify": OUTSIDE}},
    **scripted(main=[calls(("refund", {})), {"say": "Held."}, {"say": "Done."}]),
}


def live_rows(connection):
    live = (tables.records, tables.dedupe_keys, tables.slots, tables.effects, tables.agent_versions, tables.pauses)
    return {table.name: connection.execute(sa.select(table)).all() for table in live}


async def test_a_test_flow_runs_the_whole_draft_and_touches_nothing(shop, monkeypatch):
    await shop.open(AGENTS, CODE, **WORKSPACE)
    shop.write(AGENTS, CODE.replace("published code", "draft code"), **WORKSPACE)
    before = await shop.database.read(live_rows)
    async with WebhookReceiver() as outside:
        monkeypatch.setenv("OUTSIDE", outside.url)
        flow = await shop.test(automation="stock.go")
        alone = await shop.test(automation="stock.go", only=True)
        from_event = await shop.test(event="stock.low", dedupe_key="k")

    go, think, *_, read = flow.runs
    assert (flow.test, flow.status, flow.failed_runs) == (True, "completed", 0)
    assert [name for name, _, _ in outline(flow)] == ["stock.go", "main.think", "main.think", "menu.read"]
    assert (go.reply, go.events[0].status, go.records[0].simulated) == ("pretended", "simulated", True)
    assert [effect.name for effect in go.effects] == ["POST 127.0.0.1", "charge"]
    assert (think.approvals[0].status, think.messages[0].status) == ("assumed", "simulated")
    assert read.action == ["draft code"]
    assert flow.credits > 0

    assert (alone.run_count, from_event.run_count) == (1, 3)
    assert (outside.deliveries, shop.marks()) == ([], [])
    assert await shop.database.read(live_rows) == before
