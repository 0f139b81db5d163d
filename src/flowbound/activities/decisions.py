"""Validating a decision on an approval."""

import re
from decimal import Decimal
from functools import partial
from typing import Any

from flowbound.activities import raising
from flowbound.activities.toolbox import function_offer
from flowbound.activities.work import Handler, Work
from flowbound.core.data import clip, plain, suggest
from flowbound.core.flow.details import Raised
from flowbound.core.flow.outcomes import Outcome
from flowbound.core.intents import MAX_REQUEST_BYTES
from flowbound.errors import InvalidInput, Refused
from flowbound.store import catalog

# How a Decimal looks once it is JSON.
_AMOUNT = re.compile(r"-?[0-9]+(\.[0-9]+)?")


async def requested_data(work: Work) -> Any:
    approval = work.approval
    asked_in = (await work.earlier(approval.step))[approval.step]
    return next(request.data for request in asked_in.requests if request.approval == approval.ask.id)


def about_approval(work: Work, key: str, data: Any, **more: Any) -> Outcome:
    """The outcome of a step that raises a built-in event about its approval."""
    ask = work.approval.ask
    told = {"id": ask.id, "key": ask.key, "agent": ask.agent, "title": ask.title, "data": data} | more
    event = Raised(id=f"{work.step.id}/0", key=key, agent=ask.agent, data=told)
    work.on_commit.append(partial(raising.announce, work.release, work.flow, [event]))
    return Outcome(event=event.id, details=work.details())


async def _judge(work: Work) -> Outcome:
    decision, data = work.step.decision, await requested_data(work)
    if decision is None:
        return about_approval(work, "approval.decided", data, approved=True, by=None, comment=None)
    await _check_authority(work, decision.by)
    if decision.approved and decision.args:
        data = await _corrected(work, data, decision.args)
    told = decision.model_dump(include={"approved", "by", "comment"})
    return about_approval(work, "approval.decided", data, **told)


async def _check_authority(work: Work, member: str) -> None:
    """By today's members, not the flow's: someone who has lost the role must not decide."""
    head = await work.read(catalog.head, work.flow.workspace)
    workspace = (await work.services.release(head.release or work.flow.release)).workspace
    deciders = workspace.deciders(work.approval.ask.approvers)
    if member not in deciders:
        why = "may not decide this approval" if member in workspace.members else "is not a member"
        raise Refused(f"`{member}` {why}. Allowed: {', '.join(deciders) or 'nobody'}.")


async def _corrected(work: Work, data: Any, corrections: dict[str, Any]) -> Any:
    ask = work.approval.ask
    if ask.blocking or not isinstance(data, dict):
        raise InvalidInput("This approval has no arguments that can be corrected.")
    if not ask.held:
        corrections = {key: _fitted(data, key, value) for key, value in corrections.items()}
    corrected = plain(data | corrections, "The corrected data", MAX_REQUEST_BYTES)
    if ask.held:
        (await function_offer(work, ask.held.tool, ask.agent)).validate(corrected)
    return corrected


def _fitted(data: dict[str, Any], key: str, value: Any) -> Any:
    """A function's request has no schema, so the request itself serves as one."""
    if key not in data:
        raise InvalidInput(f"The request has no `{clip(key, 60)}` to correct. {suggest(key, data)}")
    before = data[key]
    if _kind(value) == "a number" and isinstance(before, str) and _AMOUNT.fullmatch(before):
        return format(Decimal(str(value)), "f")
    if before is not None and _kind(value) != _kind(before):
        raise InvalidInput(f"`{key}` must stay {_kind(before)}.")
    return value


def _kind(value: object) -> str:
    kinds = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list", dict: "an object"}
    return kinds.get(type(value), "empty")


JUDGE = Handler(_judge)
