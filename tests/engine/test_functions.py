import pytest

from support.harness import event, on, outline
from support.receivers import WebhookReceiver

NOTES = {"note": {"fields": {"text": {"type": "text", "required": True}, "price": {"type": "money"}}}}


def agent(**automations):
    return {"a": {"events": {"ping": event()}, "automations": automations}}


@pytest.mark.parametrize("quick", [False, True])
async def test_effects_of_a_retried_function_happen_once(shop, quick):
    code = """
    async def flaky(ctx):
        mark(ctx.idempotency_key)
        await ctx.events.publish("ping", {}, dedupe_key="k")
        await ctx.records.create("note", {"text": "hi"})
        receipt = await ctx.effect("charge", lambda amount: mark("charged") or {"paid": amount}, 5)
        if marks().count(ctx.idempotency_key) < 3:
            raise ConnectionError
        return receipt
    """
    await shop.open(agent(go={"action": "fn.flaky", "quick": quick}), code, records=NOTES)
    run = (await shop.run("a.go")).runs[0]

    key = shop.marks()[0]
    assert shop.marks() == [key, "charged", key, key]
    assert (run.status, run.action, [each.status for each in run.events]) == ("completed", {"paid": 5}, ["published"])
    assert await shop.records("note") == [{"text": "hi"}]


async def test_a_function_that_fails_leaves_nothing_and_leaks_no_secret(shop, monkeypatch):
    monkeypatch.setenv("TILL_API_KEY", "sk/very+secret\n")
    code = """
    import os, sys, urllib.parse
    async def check(ctx):
        return {"count": 1}
    async def broken(ctx):
        mark("tried")
        await ctx.events.publish("ping", {}, dedupe_key="k")
        await ctx.records.create("note", {"text": "hi"})
        await ctx.approvals.request("May I?")
        raise PermissionError(key := os.environ["TILL_API_KEY"], urllib.parse.quote_plus(key.strip()))
    async def slow(ctx):
        await asyncio.sleep(600)
    def leaves(ctx):
        sys.exit(3)
    async def cancels(ctx):
        raise asyncio.CancelledError
    async def opaque(ctx):
        mark("opaque")
        return object()
    async def forgets(ctx):
        ctx.records.create("note", {"text": "hi"})
    """
    others = {name: {"action": f"fn.{name}", "attempts": 1} for name in ("slow", "leaves", "cancels", "forgets")}
    others["opaque"] = {"action": "fn.opaque"}
    others["slow"]["timeout_seconds"] = 0.2
    await shop.open(
        agent(go={"check": "fn.check", "action": "fn.broken", "attempts": 2}, **others), code, records=NOTES
    )
    flow = await shop.run("a.go")

    run = flow.runs[0]
    assert (flow.status, run.status, run.check, shop.marks()) == ("completed", "failed", {"count": 1}, ["tried"] * 2)
    assert run.events == run.approvals == run.records == await shop.records("note") == []
    assert "PermissionError: [Errno <TILL_API_KEY>\n] <TILL_API_KEY>" in run.error
    history = await shop.temporal.get_workflow_handle(flow.id).fetch_history()
    assert not any(b"sk/very+secret" in each.SerializeToString() for each in history.events)
    assert (await shop.emit("a.ping", dedupe_key="k")).event.status == "published"

    causes = {"slow": "timed out after 0.2", "leaves": "SystemExit(3)", "cancels": "Cancelled", "opaque": "as JSON"}
    for name, cause in (causes | {"forgets": "`create` did nothing, as it has no `await`"}).items():
        assert cause in (await shop.run(f"a.{name}")).runs[0].error
    assert shop.marks().count("opaque") == 1


async def test_a_false_condition_ends_the_run(shop):
    code = "def check(ctx):\n    return ctx.trigger.payload\ndef act(ctx):\n    mark(ctx.check['found']['count'])"
    rules = [{"field": "found.count", "op": "gt", "value": 0}]
    await shop.open(agent(go={"check": "fn.check", "continue_if": rules, "action": "fn.act"}), code)
    nothing, something = [await shop.run("a.go", {"found": {"count": count}}) for count in (0, 2)]
    assert (nothing.quiet, something.quiet, shop.marks()) == (True, False, ["2"])
    assert outline(nothing) == [("a.go", 0, "completed")]


async def test_a_plain_function_uses_records_and_http_without_await(shop):
    code = """
    def go(ctx):
        note = ctx.records.create("note", {"text": "draft", "price": "2.50"})
        ctx.records.update("note", note["id"], {"text": "final"})
        ctx.events.publish("ping")
        with ctx.http.post(ctx.trigger.payload["url"], json={"text": "hello"}) as response:
            return [response.status, [found["values"] for found in ctx.records.find("note", price=2.5)]]
    """
    await shop.open(agent(go={"action": "fn.go"}), code, records=NOTES)
    async with WebhookReceiver() as receiver:
        run = (await shop.run("a.go", {"url": receiver.url})).runs[0]

    final = {"text": "final", "price": "2.50"}
    assert (run.action, receiver.texts, await shop.records("note")) == ([200, [final]], ["hello"], [final])
    assert [write.action for write in run.records] == ["created", "updated"]


async def test_a_nul_character_is_refused_in_a_record_and_finds_none(shop):
    code = """
    async def write(ctx):
        await ctx.records.create("note", ctx.trigger.payload)
    async def read(ctx):
        text = ctx.trigger.payload["text"]
        return [await ctx.records.get("note", text), len(await ctx.records.find("note", text=text))]
    """
    automations = {name: {"action": f"fn.{name}", "attempts": 1} for name in ("write", "read")}
    await shop.open(agent(**automations), code, records=NOTES)
    nul, spelled_out = {"text": "a\0"}, {"text": r"a\u0000"}
    assert "NUL character" in (await shop.run("a.write", nul)).runs[0].error
    await shop.run("a.write", spelled_out)
    assert [(await shop.run("a.read", note)).runs[0].action for note in (nul, spelled_out)] == [[None, 0], [None, 1]]


async def test_an_automation_on_record_created_that_creates_a_record_runs_once(shop):
    code = "async def write(ctx):\n    await ctx.records.create('note', {'text': 'x', 'price': 300})"
    echo = on("record.created", ("type", "eq", "note"), ("values.price", "gt", 200), action="fn.write")
    await shop.open(agent(go={"action": "fn.write"}, echo=echo), code, records=NOTES)
    flow = await shop.run("a.go")
    assert outline(flow) == [("a.go", 0, "completed"), ("a.echo", 1, "completed"), ("a.echo", 2, "loop")]
    assert (flow.status, len(await shop.records("note"))) == ("completed", 2)


async def test_a_channel_that_drops_the_connection_gets_the_same_key_again(shop, monkeypatch):
    code = "def check(ctx):\n    return ctx.trigger.payload"
    notify = {"channel": "managers", "template": "{% if check.count %}{{ check.count }} low{% endif %}"}
    agents = agent(go={"check": "fn.check", "notify": notify})
    agents["a"]["channels"] = {"managers": {"kind": "webhook", "url_env": "MANAGERS_URL"}}
    await shop.open(agents, code)
    async with WebhookReceiver("drop") as receiver:
        monkeypatch.setenv("MANAGERS_URL", receiver.url)
        silent, flow = await shop.run("a.go", {"count": 0}), await shop.run("a.go", {"count": 3})

    first, second = receiver.deliveries
    assert first == second
    assert first.body == {"text": "3 low", "flow_id": flow.id, "agent": "a"}
    assert ([message.status for message in flow.runs[0].messages], silent.runs[0].messages) == (["sent"], [])


async def test_a_flow_keeps_the_code_that_it_started_with(shop):
    code = """
    async def first(ctx):
        mark("waiting")
        await until("go on")
        await ctx.events.publish("ping")
    def second(ctx):
        return "old"
    """
    agents = agent(go={"action": "fn.first"}, then=on("a.ping", action="fn.second"))
    await shop.open(agents, code)
    flow_id = await shop.client.run("a.go")
    await shop.marked("waiting")
    shop.write(agents, code.replace("old", "new"))
    assert (await shop.emit("a.ping")).runs[0].reply == "old"
    shop.publish()
    shop.mark("go on")
    assert [(await shop.ended(flow_id)).runs[1].reply, (await shop.emit("a.ping")).runs[0].reply] == ["old", "new"]
