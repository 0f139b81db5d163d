import asyncio
import re
from contextlib import AsyncExitStack

import aiohttp
import sqlalchemy as sa

from flowbound.store import tables
from support.processes import Commands
from support.waiting import eventually

CODE = """
import os

async def take(ctx):
    mark(f"took {ctx.trigger.payload['n']} {os.getpid()}")
    await until("go on")
    await ctx.records.create("line", ctx.trigger.payload)
"""
TAKE = {"when": {"webhook": {"secret_env": "TILL_SECRET", "scheme": "bearer"}}, "action": "fn.take", "concurrency": 8}
SECRET = "a-secret-for-the-till"


async def test_servers_and_workers_that_share_no_folder_act_as_one(shop, temporal_server, database_url, tmp_path):
    records = {"line": {"fields": {"n": {"type": "number"}}}}
    await shop.open({"a": {"automations": {"take": TAKE}}}, CODE, worker=False, records=records)
    env = {"FLOWBOUND_WORKSPACE_NAME": shop.name, "FLOWBOUND_DATABASE_URL": database_url, "TILL_SECRET": SECRET}
    (empty := tmp_path / "empty").mkdir()
    commands = Commands(empty, TEMPORAL_ADDRESS=temporal_server.address, **env)

    async with AsyncExitStack() as stack:
        servers = [stack.enter_context(commands.background("serve", "--port", 0)) for _ in range(2)]
        workers = [stack.enter_context(commands.background("worker", "--grace", 0)) for _ in range(2)]
        for process in servers + workers:
            await process.ready()
        origins = [re.search(r"http://\S+", server.output)[0] for server in servers]

        async def deliver(origin, n):
            headers = {"Authorization": f"Bearer {SECRET}", "Idempotency-Key": str(n)}
            async with aiohttp.request("POST", f"{origin}/hooks/a/take", json={"n": n}, headers=headers) as answer:
                return (await answer.json())["flow_id"]

        flow_ids = set(await asyncio.gather(*(deliver(origin, n) for n in range(20) for origin in origins)))
        assert len(flow_ids) == 20

        def slots():
            with shop.database.reading() as connection:
                held = list(connection.scalars(sa.select(tables.slots.c.held)))
            return len(held) == 20 and len(shop.marks()) >= 8 and held

        assert sum(await eventually(slots)) == len(shop.marks()) == 8
        shop.mark("go on")
        for flow_id in flow_ids:
            await shop.ended(flow_id)

    assert sorted(record["n"] for record in await shop.records("line")) == list(range(20))
    assert len({mark.split()[2] for mark in shop.marks() if mark.startswith("took")}) == 2
    assert list(empty.iterdir()) == []
