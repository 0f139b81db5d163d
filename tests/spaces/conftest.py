import re
import subprocess

import pytest

from flowbound.store import spaces
from support.model_servers import ModelServer


class Room:
    """A workspace whose agents are played by one scripted model server. `scripts` has a reply or function for each."""

    def __init__(self, shop, server):
        self.shop, self.server, self.scripts = shop, server, {}
        server.script = self._play

    async def open(self, scripts, agents=None, code="", **workspace):
        self.scripts = scripts
        defined = {name: {} for name in scripts} | (agents or {})
        await self.shop.open(defined, code, models={"default": self.server.model()}, **workspace)

    async def say(self, text, space="room", by="ada"):
        return await self.shop.settled(await self.shop.client.say(space, text, by=by))

    async def say_to_nobody(self, text, space="room", by="ada"):
        flow = await self.shop.client.result(await self.shop.client.say(space, text, by=by))
        assert flow.runs == []
        return flow

    async def messages(self, space="room"):
        return await self.shop.database.read(spaces.messages, self.shop.name, space, limit=None)

    async def transcript(self, space="room"):
        return [(message.author, message.text) for message in await self.messages(space)]

    async def space(self, name="room"):
        return await self.shop.database.read(spaces.find, self.shop.name, name)

    async def change(self, name="room", **changes):
        space = (await self.space(name)).model_copy(update=changes)
        await self.shop.database.write(spaces.save, self.shop.name, space)

    def asked(self, agent):
        return [request for request in self.server.requests if self._agent(request) == agent]

    def _agent(self, request):
        return re.search(r"You are the agent (\S+?)\.", request.system)[1]

    def _play(self, request):
        script = self.scripts[self._agent(request)]
        if isinstance(script, list):
            return script[request.round]
        return script(request) if callable(script) else script


@pytest.fixture
async def room(shop, tmp_path):
    shop.settings.spaces_dir = tmp_path / "spaces"
    async with ModelServer() as server:
        yield Room(shop, server)
        assert server.rejections == []


@pytest.fixture
def git():
    def run(folder, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        done = subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    return run


@pytest.fixture
def repository(tmp_path, git):
    folder = tmp_path / "the project"
    folder.mkdir()
    (folder / "app.py").write_text("first = 1\nsecond = 2\n")
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Begin")
    return folder
