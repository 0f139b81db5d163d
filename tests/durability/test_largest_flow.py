"""The most that the limits allow, against Temporal's limits of 2 MiB a payload and 51,200 events a history."""

import pytest

from flowbound.client import Decision, NotFound
from flowbound.store import flows
from support.harness import calls, event, on, scripted
from support.histories import histories, payloads
from support.waiting import eventually

CODE = """
async def spread(ctx):
    data = ctx.trigger.payload.get("data", {"level": -1, "serial": 0})
    level = data["level"] + 1
    for n in range(10):
        told = {"level": level, "serial": data["serial"] * 10 + n, "text": "ğ" * 4070}
        await ctx.events.publish(f"level{level}", told)

async def look(ctx):
    return "x" * 2000

async def refund(ctx):
    mark("refund")
"""
THINKERS, ROUNDS = 10, 52


def agents(quick):
    def spreading(level, *rules):
        return on(f"a.level{level}", *rules, action="fn.spread", quick=quick, concurrency=500)

    task = {"prompt": "Think.", "allow": ["look", "refund"], "allow_writes": True, "max_rounds": ROUNDS + 2}
    leaves = 500 - 111 - 2 * THINKERS
    return {
        "a": {
            "events": {f"level{n}": event(level="number", serial="number", text="text") for n in range(4)},
            "automations": {
                # Each event of a leaf comes back to two automations behind it, which the loop guard skips.
                "root": {"when": {"event": "a.level3"}, "action": "fn.spread", "quick": quick},
                "first": spreading(0) | {"when": [{"event": "a.level0"}, {"event": "a.level3"}]},
                "second": spreading(1),
                "leaf": spreading(2, ("serial", "lt", leaves)),
            },
        },
        "b": {
            "tools": {
                "look": {"function": "fn.look"},
                "refund": {"function": "fn.refund", "writes": True, "approval": True},
            },
            "automations": {"think": on("a.level0", task=task)},
        },
    }


@pytest.mark.parametrize("quick", [False, True], ids=["regular", "quick"])
async def test_the_largest_flow_finishes_well_inside_temporals_limits(shop, quick):
    replies = [calls(("refund", {})), *[calls(("look", {}))] * ROUNDS, {"say": "I have asked."}, {"say": "Done."}]
    await shop.open(agents(quick), CODE, limits={"runs": 500, "credits": 100_000}, **scripted(b=replies))
    flow_id = await shop.client.run("a.root")

    async def has_settled():
        return (await shop.database.read(flows.stored, shop.name, flow_id)).totals.status != "running"

    await eventually(has_settled, timeout=200, interval=0.5, ignoring=[NotFound])
    flow = await shop.client.get(flow_id)
    assert len(await histories(shop.temporal, flow)) > 1, "the approvals did not wait across a continue-as-new"
    assert [each.status for each in flow.approvals] == ["pending"] * THINKERS
    for approval in flow.approvals:
        await shop.client.send_decision(flow_id, Decision(approval=approval.id, approved=True, by="mert"))
    flow = await shop.ended(flow.id)

    assert (flow.status, flow.run_count, flow.failed_runs) == ("completed", 500, 0)
    assert sum(event.status == "published" for run in flow.runs for event in run.events) == 4800
    assert sum(run.skip_reason == "loop" for run in flow.runs) == 7380
    assert shop.marks() == ["refund"] * THINKERS

    chain = await histories(shop.temporal, flow)
    events = max(len(history.events) for history in chain)
    largest = max(payload.ByteSize() for history in chain for payload in payloads(history))
    print(f"{len(chain)} histories; the longest has {events:,} events, the largest payload {largest:,} bytes")
    assert events < 10_000
    assert largest < 1024 * 1024
