import pytest

from flowbound.client import Refused
from flowbound.store import flows
from flowbound.workspace.problems import WorkspaceError
from support.harness import MEMBERS, calls, on, outline, scripted
from support.model_servers import Call, ModelServer, Reply
from support.receivers import WebhookReceiver
from support.waiting import eventually

CODE = """
from decimal import Decimal

async def ask(ctx):
    if "key" in ctx.trigger.payload:
        return mark(f"heard {ctx.trigger.payload['key']}")
    for title in ctx.trigger.payload["titles"]:
        await ctx.approvals.request(title, {"discount": 10}, key="sale", **ctx.trigger.payload.get("options", {}))

async def hear(ctx):
    return ctx.trigger.payload["data"]

async def write_note(ctx):
    mark("note")

async def refund(ctx, order: str, amount: Decimal):
    mark(f"refund {order} {amount}")
    if order == "bad":
        raise ConnectionError("the bank hung up")
    return "refunded"
"""
ASKING = {
    "a": {"automations": {"go": {"action": "fn.ask"}}},
    "b": {
        "automations": {
            "decided": on("approval.decided", action="fn.hear"),
            "late": on("approval.expired", action="fn.hear"),
        }
    },
}


def refunding(approval=True, **automation):
    task = {"prompt": "Refund.", "allow": ["write_note", "refund"], "allow_writes": True}
    tools = {
        "write_note": {"function": "fn.write_note"},
        "refund": {"function": "fn.refund", "writes": True, "approval": approval},
    }
    return {"tools": tools, "automations": {"go": {"task": task, **automation}}}


async def test_the_first_valid_decision_stands_and_the_rest_are_recorded(shop):
    await shop.open(ASKING, CODE)
    flow = await shop.run("a.go", {"titles": ["A", "B"]})
    assert (flow.status, flow.runs[0].status) == ("awaiting_approval", "waiting")
    a, b = (approval.id for approval in flow.approvals)

    handle = shop.temporal.get_workflow_handle(flow.id)
    malformed = [[], ["yes"], [{"approval": a, "approved": "no", "by": "mert"}], [{}, {}], [b"\xff"]]
    unauthorised = [[{"approval": a, "approved": False, "by": by}] for by in ("can", "nobody")]
    approve, stale = ([{"approval": a, "approved": verdict, "by": "mert"}] for verdict in (True, False))
    for arguments in [*malformed, *unauthorised, approve, approve, stale]:
        await handle.signal("decide", args=arguments)
    with pytest.raises(Refused, match="already approved by mert"):
        await shop.client.reject(flow.id, a, by="ada")

    flow = await shop.settled(flow.id)
    assert [(each.status, each.by) for each in flow.approvals] == [("approved", "mert"), ("pending", None)]
    assert len(flow.refused_decisions) == 10
    assert [each.id for each in await shop.database.read(flows.approvals, shop.name)] == [b]

    with pytest.raises(Refused, match="must stay a number"):
        await shop.client.approve(flow.id, b, by="ada", args={"discount": "lots"})
    await shop.client.approve(flow.id, b, by="ada", comment="Less.", args={"discount": 5})
    flow = await shop.ended(flow.id)
    told = {"id": b, "key": "sale", "agent": "a", "title": "B", "approved": True, "by": "ada", "comment": "Less."}
    assert flow.runs[2].action == told | {"data": {"discount": 5}}
    assert outline(flow) == [("a.go", 0, "completed"), ("b.decided", 1, "completed"), ("b.decided", 1, "completed")]
    with pytest.raises(Refused, match="has ended"):
        await shop.client.approve(flow.id, b, by="ada")


async def test_named_approvers_hear_of_a_request_and_must_still_be_members(shop, monkeypatch):
    members = MEMBERS | {
        name: {"role": "approver", "notify": {"kind": "webhook", "url_env": "INBOX"}} for name in ("mert", "su")
    }
    await shop.open(ASKING, CODE, members=members, limits={"runs": 1})
    async with WebhookReceiver() as inbox:
        monkeypatch.setenv("INBOX", inbox.url)
        flow = await shop.run("a.go", {"titles": ["Sale"], "options": {"approvers": ["mert", "can"]}})
    approval = flow.approvals[0].id
    (text,) = inbox.texts
    assert f"http://127.0.0.1:8000/approvals/{approval}" in text
    assert "limit of 1 runs" in text

    shop.write(ASKING, CODE, members={name: member for name, member in members.items() if name != "mert"})
    shop.publish()
    for member, reason in {"ada": "may not decide", "mert": "not a member"}.items():
        with pytest.raises(Refused, match=reason):
            await shop.client.approve(flow.id, approval, by=member)
    await shop.client.approve(flow.id, approval, by="can")
    assert (await shop.ended(flow.id)).stop_reason == "runs"


async def test_an_approval_that_expires_is_announced(shop):
    await shop.open(ASKING, CODE)
    flow = await shop.ended(await shop.client.run("a.go", {"titles": ["A"], "options": {"expires_hours": 0.0002}}))
    assert outline(flow) == [("a.go", 0, "completed"), ("b.late", 1, "completed")]
    assert (flow.approvals[0].status, flow.runs[1].action["title"]) == ("expired", "A")


async def test_an_automation_may_go_on_after_its_own_approval(shop):
    await shop.open({"a": {"automations": {"go": on("approval.decided", action="fn.ask", concurrency=1)}}}, CODE)
    flow = await shop.run("a.go", {"titles": ["A"]})
    await shop.client.reject(flow.id, flow.approvals[0].id, by="mert")
    assert outline(await shop.ended(flow.id)) == [("a.go", 0, "completed"), ("a.go", 1, "completed")]
    assert shop.marks() == ["heard approval.decided"]


async def test_a_held_call_runs_once_with_the_approved_arguments_after_a_restart(shop):
    def script(request):
        asked = [Call("write_note"), Call("refund", '{"order": "17", "amount": 250.10}')]
        return [Reply(calls=asked), "Waiting.", "Refunded."][request.round]

    async with ModelServer(script) as server:
        agents = {"a": refunding(when={"event": "approval.decided"})}
        await shop.open(agents, CODE, models={"default": server.model("openai")})
        flow = await shop.run("a.go")
        (approval,) = flow.approvals
        assert (approval.data, shop.marks()) == ({"order": "17", "amount": 250.1}, ["note"])
        assert "approve" in server.requests[1].results[1]

        await shop.stop_worker()
        await shop.start_worker()
        with pytest.raises(Refused, match="amount"):
            await shop.client.approve(flow.id, approval.id, by="mert", args={"amount": "plenty"})
        await shop.client.approve(flow.id, approval.id, by="mert", args={"amount": "99.90"})
        flow = await shop.ended(flow.id)

    assert shop.marks() == ["note", "refund 17 99.90"]
    assert outline(flow) == [("a.go", 0, "completed"), ("a.go", 1, "completed")]
    assert [run.reply for run in flow.runs] == ["Waiting.", "Refunded."]
    assert "refunded" in server.requests[2].text
    assert flow.approvals[0].data == flow.runs[1].tool_calls[0].arguments == {"order": "17", "amount": "99.90"}


async def test_only_calls_that_meet_the_rule_are_held_and_each_ends_as_decided(shop):
    amounts = {"small": "200", "no": "200.01", "bad": 300}
    replies = [
        calls(*(("refund", {"order": order, "amount": amount}) for order, amount in amounts.items())),
        {"say": "Ok."},
    ]
    policy = {"if": [{"field": "amount", "op": "gt", "value": 200}]}
    await shop.open({"a": refunding(policy)}, CODE, **scripted(a=replies))
    flow = await shop.run("a.go")
    rejected, failing = flow.approvals
    await shop.client.reject(flow.id, rejected.id, by="mert")
    await shop.client.approve(flow.id, failing.id, by="mert")
    flow = await shop.ended(flow.id)

    assert shop.marks() == ["refund small 200", "refund bad 300"]
    assert [run.status for run in flow.runs] == ["completed", "completed", "failed"]
    assert "the bank hung up" in flow.runs[2].error
    assert flow.runs[2].reply, "the agent still hears how the call went"


async def test_a_rule_sees_into_models_and_enums(shop):
    code = """
    from decimal import Decimal
    from enum import Enum
    from pydantic import BaseModel

    class Stage(Enum):
        TEST = "test"
        LIVE = "live"

    class Order(BaseModel):
        amount: Decimal

    async def pay(ctx, order: Order, stage: Stage):
        mark(f"{order.amount} {stage.value}")
    """
    rules = [{"field": "order.amount", "op": "in", "value": ["500"]}, {"field": "stage", "op": "eq", "value": "live"}]
    tools = {"pay": {"function": "fn.pay", "approval": {"if": rules}}}
    agents = {"a": {"tools": tools, "automations": {"go": {"task": {"prompt": "Pay.", "allow": ["pay"]}}}}}
    asked = [
        {"order": {"amount": amount}, "stage": stage} for amount, stage in [(500, "live"), (500, "test"), (5, "live")]
    ]
    await shop.open(agents, code, **scripted(a=[calls(*(("pay", each) for each in asked)), {"say": "Ok."}]))
    flow = await shop.run("a.go")
    assert ([each.data for each in flow.approvals], sorted(shop.marks())) == (asked[:1], ["5 live", "500 test"])

    rules[0]["field"] = "order.amout"
    shop.write(agents, code, **scripted())
    with pytest.raises(WorkspaceError, match="Did you mean `amount`"):
        shop.publish()


async def test_an_amount_of_money_is_corrected_with_a_number(shop):
    code = CODE + "async def price(ctx):\n    await ctx.approvals.request('Pay', {'amount': Decimal('19.90')})"
    await shop.open(ASKING | {"a": {"automations": {"go": {"action": "fn.price"}}}}, code)
    flow = await shop.run("a.go")
    flow = await shop.client.approve(flow.id, flow.approvals[0].id, by="mert", args={"amount": 15.5})
    assert flow.approvals[0].data == {"amount": "15.5"}


async def test_a_delegate_s_held_call_is_continued_by_that_delegate(shop):
    agents = {
        "main": {"team": ["till"], "automations": {"go": {"task": {"prompt": "Go.", "allow": ["ask_till"]}}}},
        "till": {"tools": refunding()["tools"]},
    }
    replies = {
        "main": [calls(("ask_till", {"question": "Refund 17."})), {"say": "Asked."}],
        "till": [calls(("refund", {"order": "17", "amount": 5})), {"say": "Held."}, {"say": "Paid."}],
    }
    await shop.open(agents, CODE, **scripted(**replies))
    flow_id = await shop.client.run("main.go")
    (approval,) = await eventually(lambda: shop.database.read(flows.approvals, shop.name))
    await shop.client.approve(flow_id, approval.id, by="ada")
    flow = await shop.ended(flow_id)

    assert outline(flow) == [("main.go", 0, "completed"), ("till", 1, "completed")]
    assert (approval.agent, flow.runs[1].reply, shop.marks()) == ("till", "Paid.", ["refund 17 5"])
