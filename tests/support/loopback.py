"""The base of the HTTP servers that tests set up."""

import socket

from aiohttp import web


class LoopbackServer:
    """`async with` serves `self.handle` for every path, at `self.origin`."""

    async def __aenter__(self):
        app = web.Application(client_max_size=64 * 1024 * 1024)
        app.router.add_route("*", "/{path:.*}", self.handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        listener = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        await web.SockSite(self._runner, listener).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def handle(self, request):
        raise NotImplementedError


def drop(request):
    """Close the connection in place of an answer."""
    request.transport.abort()
    return web.Response()
