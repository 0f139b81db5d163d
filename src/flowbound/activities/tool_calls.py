"""Making one tool call: one that a model asked for, or one that a person approved."""

from typing import Any

import sqlalchemy as sa

from flowbound.activities import mcp_tools
from flowbound.activities.conversations import builtin_tools
from flowbound.activities.functions import Invocation
from flowbound.activities.toolbox import function_offer
from flowbound.activities.work import Handler, Work
from flowbound.core.data import compact
from flowbound.core.definitions.automation import DEFAULT_ATTEMPTS
from flowbound.core.flow.outcomes import Outcome
from flowbound.core.flow.runs import stage_id
from flowbound.core.flow.values import step_of
from flowbound.errors import InvalidInput
from flowbound.store import steps


async def _call_tool(work: Work) -> Outcome:
    name = work.step.name or ""
    asked_in = work.turn.last if work.step.turn else step_of(work.approval.event or "")
    earlier = await work.earlier(asked_in, checked_in := stage_id(work.run.first or work.run.id, "functions"))
    asked = earlier[asked_in or ""]
    if work.step.turn:
        arguments = next(call.arguments for call in asked.calls if call.id == work.step.id)
    else:
        # A customer's data is hidden in the event, and then the step keeps it beside that.
        arguments = asked.requests[0].data if asked.requests else asked.raised[0].data["data"]

    invocation = Invocation(
        work,
        check=earlier[checked_in].check if checked_in in earlier else None,
        events_before=await work.read(steps.events_published, work.flow.key, work.run.id),
    )
    if (tool := builtin_tools.tool_named(work.agent, name)) is None:
        return _publish(work, invocation, name.removeprefix("publish_"), arguments)
    if tool.mcp and not (tool.writes and work.flow.test):
        tool, _ = await mcp_tools.described(work, work.agent, tool)
    if tool.writes and work.flow.test:
        return Outcome(
            details=work.details(text="Simulated: this is a test, so nothing was changed. Go on as if it was.")
        )
    typed = (await function_offer(work, name)).validate(arguments)
    if builtin := builtin_tools.of(work.agent).get(name):
        return await builtin.call(work, typed)
    if tool.function is None:
        return await mcp_tools.call(work, tool, typed)
    result = await invocation.call(tool.function, tool.timeout_seconds, typed)
    return Outcome(details=work.details(text=result if isinstance(result, str | None) else compact(result)))


def _publish(work: Work, invocation: Invocation, key: str, arguments: dict[str, Any]) -> Outcome:
    data = {field: value for field, value in arguments.items() if field != "dedupe_key"}
    try:
        invocation.intents.publish(key, data, arguments.get("dedupe_key"))
    except InvalidInput as error:
        invocation.stand()
        return work.failed(str(error))
    invocation.stand()
    work.on_commit.append(_tell_what_became_of_it)
    return Outcome(details=work.details())


def _tell_what_became_of_it(_connection: sa.Connection, outcome: Outcome) -> Outcome:
    assert outcome.details
    event = outcome.details.raised[0]
    texts = {
        "duplicate": "Not published: it is a duplicate of a recent event.",
        "rejected": f"Not published: {event.reason}",
    }
    details = outcome.details.model_copy(update={"text": texts.get(event.status, "Published.")})
    return outcome.model_copy(update={"details": details})


def _attempts(work: Work) -> int:
    tool = builtin_tools.tool_named(work.agent, work.step.name or "")
    # A person approved one call, not two. And an MCP server cannot tell a repeated call from a new one.
    only_once = not work.step.turn or (tool and tool.mcp and tool.writes is not False)
    return (tool and tool.attempts) or (1 if only_once else DEFAULT_ATTEMPTS)


def _lost(work: Work) -> Outcome:
    error = (
        f"The worker was lost during the call of `{work.step.name}`, so its outcome is unknown: "
        "it may or may not have taken effect. It was not repeated."
    )
    return work.failed(error).model_copy(update={"lost": True})


CALL_TOOL = Handler(_call_tool, attempts=_attempts, lost=_lost)
