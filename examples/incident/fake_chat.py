"""A stand-in for chat and paging on this machine: `python fake_chat.py PORT` prints each message that it is sent."""

import sys

from aiohttp import web


async def show(request):
    print(f"[{request.match_info['room']}] {(await request.json())['text']}", flush=True)
    return web.Response(status=204)


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/{room}", show)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
