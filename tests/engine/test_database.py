import asyncio
import threading

import sqlalchemy as sa

from flowbound.store import tables
from flowbound.store.database import put


async def test_a_write_that_fails_takes_back_only_its_own_rows(database):
    all_queued = threading.Event()

    def write(connection, name):
        all_queued.wait()
        put(connection, tables.workspaces, name=name)
        if name == "bad":
            raise ValueError(name)
        return name

    writes = [asyncio.create_task(database.write(write, name)) for name in ("a", "b", "bad", "c")]
    await asyncio.sleep(0)
    all_queued.set()
    results = await asyncio.gather(*writes, return_exceptions=True)

    assert [type(result) for result in results] == [str, str, ValueError, str]
    stored = await database.read(lambda connection: connection.scalars(sa.select(tables.workspaces.c.name)).all())
    assert sorted(stored) == ["a", "b", "c"]
