import asyncio

import pytest
from temporalio import activity

from flowbound.errors import Unavailable
from flowbound.store.database import lock
from support.harness import calls, outline, scripted

SALE = {
    "tools": {"refund": {"function": "fn.refund", "writes": True, "approval": True}},
    "automations": {"go": {"task": {"prompt": "Refund.", "allow": ["refund"], "allow_writes": True}}},
}


async def test_a_dropped_connection_does_not_use_up_a_steps_only_attempt(shop, monkeypatch):
    replies = [calls(("refund", {})), {"say": "I have asked."}, {"say": "Done."}]
    await shop.open({"a": SALE}, "def refund(ctx): mark('refund')", **scripted(a=replies))
    flow = await shop.run("a.go")
    read, failed = shop.database.read, set()

    async def failing_once_for_each_step(query, *args, **kwargs):
        if activity.in_activity() and (step := activity.info().activity_id) not in failed:
            failed.add(step)
            raise Unavailable("The database did not answer: the connection is closed")
        return await read(query, *args, **kwargs)

    monkeypatch.setattr(shop.database, "read", failing_once_for_each_step)
    await shop.client.approve(flow.id, flow.approvals[0].id, by="mert")
    assert outline(await shop.ended(flow.id)) == [("a.go", 0, "completed"), ("a.go", 1, "completed")]
    assert shop.marks() == ["refund"]
    assert failed


async def test_a_machine_lost_inside_a_transaction_does_not_keep_its_locks(database, database_url):
    """A lost machine closes no connection, so to PostgreSQL it is a client that has fallen silent."""
    if database_url.startswith("sqlite"):
        pytest.skip("SQLite is on one machine")

    async def fall_silent_and_come_back():
        with database.writing() as connection:
            lock(connection, "slots")
            await asyncio.wait_for(database.write(lock, "slots"), 60)
            lock(connection, "anything")

    with pytest.raises(Unavailable):
        await fall_silent_and_come_back()
