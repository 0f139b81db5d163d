"""What the pages tell of a flow: its order, and what a retry means."""

from flowbound.web.timeline import folded, timeline
from support.harness import calls, event, on, scripted


async def test_a_call_that_may_have_been_made_is_asked_again_with_a_warning(shop, site):
    agent = {
        "tools": {"pay": {"function": "fn.pay", "approval": True}},
        "automations": {"go": {"task": {"prompt": "Pay.", "allow": ["pay"]}}},
    }
    code = 'async def pay(ctx, amount: int):\n    mark("paid")\n    await until("never")'
    await shop.open({"till": agent}, code, **scripted(till=[calls(("pay", {"amount": 5})), {"say": "Asked."}]))

    async def warnings(flow):
        paths = ("/flows", f"/flows/{flow.id}", "/approvals", f"/approvals/{flow.approvals[0].id}")
        pages = [await site.html("mert", path) for path in paths]
        return {("Again: Pay" in page, "may already have been made" in page) for page in pages}

    first = await shop.run("till.go")
    assert await warnings(first) == {(False, False)}
    await shop.client.approve(first.id, first.approvals[0].id, by="mert")
    await shop.marked("paid")
    await shop.client.stop(first.id)
    await shop.ended(first.id)
    retry = await shop.settled(await shop.client.retry(first.id))
    assert await warnings(retry) == {(True, True)}
    assert f'href="/flows/{retry.id}">See its retry' in await site.html("can", f"/flows/{first.id}")


async def test_the_timeline_is_in_the_order_of_time(shop):
    code = """
    async def ask(ctx):
        await ctx.approvals.request("May I?")
        await ctx.events.publish("asked")
    """
    automations = {
        "ask": {"action": "fn.ask"},
        "note": on("desk.asked"),
        "then": on("approval.decided"),
    }
    await shop.open({"desk": {"events": {"asked": event()}, "automations": automations}}, code)
    flow = await shop.run("desk.ask")
    await shop.client.approve(flow.id, flow.approvals[0].id, by="mert")
    flow = await shop.ended(flow.id)
    entries = timeline(flow, flow.ended_at)
    assert [entry.text.replace("`", "") for entry in entries] == [
        *("desk.ask", "desk reported asked", "desk asked for approval: May I?"),
        *("desk.note", "mert approved: May I?", "desk.then"),
    ]
    assert folded(entries) == entries
