"""Where channels deliver in tests: a webhook receiver and an SMTP server, both on loopback."""

import asyncio
from dataclasses import dataclass
from email import message_from_bytes, policy

from aiohttp import web
from aiosmtpd.smtp import SMTP

from support.loopback import LoopbackServer, drop


@dataclass
class Delivery:
    path: str
    key: str | None
    """Its Idempotency-Key."""
    body: dict


class WebhookReceiver(LoopbackServer):
    """Records every POST. `answers` are for the first ones, each a status, "drop" or "hang"; later ones get 200."""

    def __init__(self, *answers):
        self.answers = list(answers)
        self.deliveries = []

    @property
    def url(self):
        return f"{self.origin}/inbox/s3cret-path"

    @property
    def texts(self):
        return [delivery.body["text"] for delivery in self.deliveries]

    async def handle(self, request):
        self.deliveries.append(Delivery(request.path, request.headers.get("Idempotency-Key"), await request.json()))
        answer = self.answers.pop(0) if self.answers else 200
        if answer == "hang":
            await asyncio.Event().wait()
        if answer == "drop":
            return drop(request)
        return web.Response(status=answer, headers={"Location": f"{self.origin}/moved"})


class MailServer:
    """`async with` runs it. `url` is its address for an `apprise` channel, and `messages` what it has taken."""

    def __init__(self, *, refusing=False):
        self.refusing = refusing
        self.messages = []

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: SMTP(self, hostname="localhost"), "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"mailto://127.0.0.1:{port}?from=flowbound@example.com&to=managers@example.com"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        if self.refusing:
            return "451 Try again later"
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"
