"""Telling a member, on their own channel, that they were mentioned."""

from dataclasses import replace
from urllib.parse import quote

from flowbound.activities.work import AttemptFailed, Handler, Work
from flowbound.channels.send import ChannelFailure, send
from flowbound.core.conversations import Summons
from flowbound.core.data import clip
from flowbound.core.flow.outcomes import Outcome
from flowbound.core.flow.values import step_of

_QUOTED_CHARACTERS = 1000


def with_mentions(alert: Handler) -> Handler:
    """An alert that is about no approval is about a mention."""
    return replace(alert, perform=lambda work: (alert.perform if work.step.approval else _tell)(work))


async def _tell(work: Work) -> Outcome:
    member, pages = work.step.name or "", work.services.settings.public_url
    channel = work.release.workspace.members[member].notify
    summons = Summons.of((await work.earlier(said_in := step_of(work.step.id)))[said_in].raised[0])
    if work.flow.test or not (channel and summons and summons.space):
        return Outcome()
    lines = [
        f"{summons.by} mentioned you in {summons.space}: {clip(summons.typed or summons.text, _QUOTED_CHARACTERS)}",
        f"{pages.rstrip('/')}/spaces/{quote(summons.space)}" if pages else None,
    ]
    try:
        await send(
            work.services.http,
            channel,
            text="\n".join(filter(None, lines)),
            flow_id=work.flow.id,
            agent=summons.by,
            idempotency_key=work.idempotency_key,
            title=f"{work.flow.workspace}: {summons.space}",
        )
    except ChannelFailure as failure:
        outcome = Outcome(error=f"The message to `{member}` failed. {failure}")
        if failure.retryable:
            raise AttemptFailed(outcome) from None
        return outcome
    return Outcome()
