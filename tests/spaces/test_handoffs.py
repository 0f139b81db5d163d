import asyncio

from support.harness import event, on, outline
from support.model_servers import Call, Reply


def hand(tool, agent, **more):
    text = {"send_to_agent": "message", "ask_agent": "question", "delegate_task": "task"}[tool]
    return Call(tool, {"agent": agent, text: f"For {agent}."} | more)


def calling(*calls):
    return [Reply(calls=list(calls)), "Done."]


async def test_each_tool_reaches_an_agent_outside_the_space(room):
    calls = hand("send_to_agent", "told"), hand("ask_agent", "asked"), hand("delegate_task", "tasked")
    await room.open({"a": calling(*calls), "told": "Noted.", "asked": "Forty-two.", "tasked": "Built."})
    flow = await room.say("@a a secret plan")

    assert {(run.agent, run.via, run.step, run.depth) for run in flow.runs[1:]} == {
        ("told", "send_to_agent", 0, 1),
        ("asked", "ask_agent", 0, 1),
        ("tasked", "delegate_task", 0, 1),
    }
    task = next(run.id for run in flow.runs if run.agent == "tasked")
    assert room.asked("a")[1].results[1:] == ["Forty-two.", f"tasked has it, as task {task}."]
    assert room.asked("asked")[0].text == "For asked."
    assert "secret plan" not in room.asked("asked")[0].system
    messages = await room.messages()
    tracked = [(one.author, one.metadata.task.run, one.metadata.task.status) for one in messages if one.metadata.task]
    assert tracked == [("flowbound", task, "started"), ("tasked", task, "completed")]
    assert {one.text for one in messages if one.kind == "agent"} == {"Done.", "Built."}
    assert (await room.space()).agents == ("a",)


async def test_a_task_is_not_completed_while_a_call_of_its_own_is_held(room):
    agents = {"b": {"tools": {"ship": {"function": "fn.ship", "approval": True}}}}
    scripts = {
        "a": calling(hand("delegate_task", "b")),
        "b": lambda asked: "Told." if asked.round else Reply(calls=[Call("ship", {"box": box}) for box in (1, 2)]),
    }
    await room.open(scripts, agents, "async def ship(ctx, box: int): ...")
    flow = await room.say("@a go")
    for approval in flow.approvals:
        await room.shop.client.approve(flow.id, approval.id, by="mert")
        await room.shop.settled(flow.id)
    tracked = [one.metadata.task.status for one in await room.messages() if one.metadata.task]
    assert tracked == ["started", "waiting", "waiting", "completed"]


async def test_two_agents_that_ask_each_other_both_finish(room):
    await room.open({"a": calling(hand("ask_agent", "b")), "b": calling(hand("ask_agent", "a"))})
    flow = await room.say("@a @b agree on it")
    assert (flow.status, flow.run_count, flow.failed_runs) == ("completed", 4, 0)
    assert sum("cycle" in result for request in room.server.requests for result in request.results) == 2


async def test_a_timeout_is_an_ordinary_result(room):
    given_up = asyncio.Event()

    def asker(request):
        if not request.round:
            return Reply(calls=[hand("ask_agent", "slow", timeout_seconds=0.2)])
        given_up.set()
        return "Went on without it."

    async def slow(_request):
        await given_up.wait()
        return "Late."

    await room.open({"a": asker, "slow": slow})
    flow = await room.say("@a go")
    assert outline(flow) == [("a", 0, "completed"), ("slow", 0, "completed")]
    assert "timed out" in room.asked("a")[1].results[0]
    assert room.asked("a")[0].tools["ask_agent"]["properties"]["timeout_seconds"]["default"] == 600


async def test_depth_is_shared_with_wakes_and_no_argument_changes_it(room):
    forged = hand("ask_agent", "e", callers=[], depth=0)
    last = calling(hand("ask_agent", "e"), forged, hand("send_to_agent", "d"), hand("send_to_agent", "ee"))
    await room.open({"a": "@b", "b": calling(hand("delegate_task", "c")), "c": "@d", "d": last, "e": "Never."})
    flow = await room.say("@a go")

    assert [run.agent for run in flow.runs] == ["a", "b", "c", "d"]
    causes = ["depth limit", "no argument `callers`", "cycle", "No agent `ee`"]
    assert all(cause in result for cause, result in zip(causes, room.asked("d")[1].results, strict=True))


async def test_a_pair_gets_ten_calls_a_minute(room):
    await room.open({"a": calling(*[hand("send_to_agent", "b")] * 12), "b": "Noted."})
    assert (await room.say("@a go")).run_count == 11
    assert sum("rate limit of 10 calls" in result for result in room.asked("a")[1].results) == 2


async def test_a_task_hands_off_what_it_allows_and_the_loop_chain_goes_with_it(room):
    task = {"prompt": "Pass it on.", "allow": ["ask_agent"]}
    agents = {"a": {"automations": {"relay": on("b.ping", task=task)}}, "b": {"events": {"ping": event()}}}
    await room.open({"a": calling(hand("ask_agent", "b")), "b": calling(Call("publish_ping"))}, agents)
    flow = await room.shop.run("a.relay")

    assert outline(flow) == [("a.relay", 0, "completed"), ("b", 0, "completed"), ("a.relay", 1, "loop")]
    assert list(room.asked("a")[0].tools) == ["ask_agent"]
    assert room.asked("a")[1].results == ["Done."]
