"""Flowbound on SQLite. Arguments: a folder, the server's address, and `regular` or `quick`."""

import asyncio
import sys
from pathlib import Path

from protocol import CHAIN, serve
from shapes import publish_shapes

from flowbound import logs
from flowbound.client import Decision, FlowClient
from flowbound.settings import Settings
from flowbound.store.database import Database
from flowbound.worker import running_worker


async def main(folder, address, lane):
    settings = Settings(log_level="warning")
    logs.configure(settings)
    database = Database.open(f"sqlite:///{folder}/flowbound.db")
    publish_shapes(database, Path(folder), lane, quick=lane == "quick")
    client = await FlowClient.connect(lane, address)

    async def ended(flow_id, runs):
        flow = await client.result(flow_id)
        assert (flow.status, flow.run_count, flow.failed_runs) == ("completed", runs, 0), flow

    async def finish(automation, runs):
        await ended(await client.run(automation), runs)

    async def wait():
        return await client.wait(await client.run("gate.go"))

    async def decide(flow):
        await client.send_decision(flow.id, Decision(approval=flow.approvals[0].id, approved=True, by="ada"))
        await ended(flow.id, 2)

    async with running_worker(client.temporal, database, lane, settings):
        await serve(
            chain=lambda: finish("link0.go", CHAIN),
            fan_out=lambda runs: finish(f"fan{runs}.go", runs),
            wait=wait,
            decide=decide,
        )


asyncio.run(main(*sys.argv[1:]))
