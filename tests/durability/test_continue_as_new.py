import asyncio

from flowbound.client import Decision
from support.harness import on
from support.histories import histories
from support.waiting import eventually

CODE = """
async def ask(ctx):
    for n in range(10):
        await ctx.approvals.request("Go ahead?", {"n": n})

async def hear(ctx):
    mark(f"heard {ctx.trigger.payload['data']['id']}")

async def slow(ctx):
    mark("slow")
    await until("go on")

async def begin(ctx):
    await ctx.events.publish("begun", {})
"""
AGENTS = {
    "a": {
        "events": {"begun": {"description": "The flow has begun."}},
        "automations": {
            "begin": {"action": "fn.begin"},
            **{f"ask{n}": on("a.begun", action="fn.ask") for n in range(4)},
            "slow": on("a.begun", action="fn.slow"),
            "hear": on("approval.decided", action="fn.hear"),
        },
    }
}


async def test_nothing_is_lost_or_repeated_while_a_flow_continues_as_new(own_server):
    async with own_server(dynamic_config={"limit.historyCount.suggestContinueAsNew": 40}) as (_, shop):
        await shop.open(AGENTS, CODE, limits={"runs": 100})
        flow_id = await shop.client.run("a.begin")

        async def all_asked():
            approvals = (await shop.client.get(flow_id)).approvals
            return len(approvals) == 40 and approvals

        approvals = await eventually(all_asked)
        decisions = [Decision(approval=each.id, approved=True, by="mert") for each in approvals]

        async def send(how, some):
            for decision in some:
                await how(flow_id, decision)
                await asyncio.sleep(0.05)  # spread out, so that some meet the moment of continuing

        await asyncio.gather(send(shop.client.send_decision, decisions[:28]), send(shop.client.decide, decisions[28:]))
        shop.mark("go on")
        flow = await shop.ended(flow_id)
        assert len(await histories(shop.temporal, flow)) > 2

    assert (flow.status, flow.run_count, flow.failed_runs, flow.refused_decisions) == ("completed", 46, 0, [])
    assert {each.status for each in flow.approvals} == {"approved"}
    assert sorted(shop.marks()) == sorted(["slow", "go on", *(f"heard {each.id}" for each in approvals)])
