"""The least that Temporal can do for the same shapes: empty activities, or a child workflow around each."""

import asyncio
from datetime import timedelta

from temporalio import activity, workflow


@activity.defn
async def nothing():
    pass


async def one_run(place, as_child):
    if as_child:
        await workflow.execute_child_workflow(Chain.run, args=[1, False], id=f"{workflow.info().workflow_id}/{place}")
    else:
        await workflow.execute_activity(nothing, start_to_close_timeout=timedelta(minutes=5))


@workflow.defn
class Chain:
    @workflow.run
    async def run(self, length, as_child):
        for place in range(length):
            await one_run(place, as_child)


@workflow.defn
class FanOut:
    @workflow.run
    async def run(self, runs, as_child):
        await one_run(0, as_child)
        await asyncio.gather(*(one_run(place, as_child) for place in range(1, runs)))


@workflow.defn
class Gated:
    def __init__(self):
        self.waiting = self.approved = False

    @workflow.run
    async def run(self, as_child):
        await one_run(0, as_child)
        self.waiting = True
        await workflow.wait_condition(lambda: self.approved)
        await one_run(1, as_child)

    @workflow.query
    def is_waiting(self):
        return self.waiting

    @workflow.signal
    def approve(self):
        self.approved = True
