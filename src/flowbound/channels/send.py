"""Delivers one message through one channel. The address is a secret, so no error or log line has it."""

import asyncio
import logging
import os
from contextvars import ContextVar
from urllib.parse import quote

import aiohttp

from flowbound.core.data import compact
from flowbound.core.definitions.agent import Channel
from flowbound.errors import FlowboundError

TIMEOUT_SECONDS = 20
_PASSING_STATUSES = (408, 409, 425, 429)
_HEADER_PUNCTUATION = "!#$&'()*+,/:;=?@[]"
_LOGGERS_THAT_QUOTE_ADDRESSES = ("apprise", "urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager")
_is_sending = ContextVar("is_sending", default=False)


class ChannelFailure(FlowboundError):
    """The message may not have arrived."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


async def send(
    http: aiohttp.ClientSession,
    channel: Channel,
    *,
    text: str,
    flow_id: str,
    agent: str,
    idempotency_key: str,
    title: str = "",
) -> None:
    """Make one attempt, of at most TIMEOUT_SECONDS. Raises ChannelFailure."""
    variable = channel.url_env
    address = os.environ.get(variable, "").strip()
    if not address:
        raise ChannelFailure(f"The variable {variable} is not set. Put the channel's address in it where workers run.")
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            if channel.kind == "webhook":
                await _post(
                    http, address, variable, {"text": text, "flow_id": flow_id, "agent": agent}, idempotency_key
                )
            else:
                await asyncio.to_thread(_notify, address, variable, " ".join(title.split()), text)
    except TimeoutError:
        message = f"The channel in {variable} did not answer within {TIMEOUT_SECONDS} seconds."
        raise ChannelFailure(message, retryable=True) from None


async def _post(http: aiohttp.ClientSession, address: str, variable: str, body: dict[str, str], key: str) -> None:
    # The key has the flow's id in it, which a caller may have written in any script.
    headers = {"Content-Type": "application/json", "Idempotency-Key": quote(key, safe=_HEADER_PUNCTUATION)}
    data = compact(body).encode(errors="replace")
    try:
        async with http.post(address, data=data, headers=headers, allow_redirects=False, raise_for_status=False) as got:
            status = got.status
    except (ValueError, aiohttp.NonHttpUrlClientError):
        raise ChannelFailure(
            f"The variable {variable} does not hold an HTTP address. For other services, write `kind: apprise`."
        ) from None
    except (aiohttp.ClientError, OSError) as error:
        cause = "could not be reached" if isinstance(error, aiohttp.ClientConnectorError) else "dropped the connection"
        raise ChannelFailure(f"The channel in {variable} {cause} ({type(error).__name__}).", retryable=True) from None
    if status >= 500 or status in _PASSING_STATUSES:
        raise ChannelFailure(f"The channel in {variable} answered {status}.", retryable=True)
    if status >= 300:
        advice = "Redirects are not followed: set the final address." if status < 400 else "Check the address."
        raise ChannelFailure(f"The channel in {variable} answered {status}. {advice}")


def _unless_sending(_record: logging.LogRecord) -> bool:
    return not _is_sending.get()


def _notify(address: str, variable: str, title: str, text: str) -> None:
    import apprise

    _is_sending.set(True)  # Only in this thread's own copy of the context.
    for name in _LOGGERS_THAT_QUOTE_ADDRESSES:
        logging.getLogger(name).addFilter(_unless_sending)
    asset = apprise.AppriseAsset(app_id="Flowbound", app_desc="Flowbound", app_url="", async_mode=False)
    services = apprise.Apprise(asset=asset)
    if not services.add(address):
        raise ChannelFailure(
            f"The variable {variable} does not hold an address that Apprise knows, "
            "such as slack://..., tgram://... or mailto://..."
        )
    if not services.notify(body=text, title=title, body_format=apprise.NotifyFormat.TEXT):
        raise ChannelFailure(
            f"The service in {variable} did not take the message. To see why, try `apprise -vv -b test ADDRESS`.",
            retryable=True,
        )
