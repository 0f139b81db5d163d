"""How long a flow stands still when its worker dies, with another worker ready and nothing else going on."""

import json
import time
from collections import Counter, defaultdict
from uuid import uuid4

from flowbound.core import names
from support.waiting import eventually


def read_journal(evidence):
    by_flow = defaultdict(list)
    # Up to the last line break: a line may be half written.
    for line in map(json.loads, (evidence / "journal").read_text().split("\n")[:-1]):
        by_flow[line["flow"]].append(line)
    return by_flow


async def measure_takeover(cluster, client, evidence):
    """Kill a worker in the middle of functions. Gives the kind of each, and the seconds until it began again."""
    await cluster.ready()
    gate, kinds = uuid4().hex, {}
    start = {"automation": "desk.quick_probe", "input": {"until": gate}}
    # Kind by kind: workers take flows in turn, so each then gets some of every kind.
    for kind, automation in (("regular run", "desk.probe"), ("quick run", "desk.quick_probe")):
        for _ in range(4):
            kinds[await client.run(automation, start["input"])] = kind
    for flow in (uuid4().hex for _ in range(4)):
        await client.temporal.start_workflow(names.WORKFLOW, start, id=flow, task_queue=names.task_queue("chaos"))
        kinds[flow] = "quick run, bare start"

    def begun(flows, times):
        journal = read_journal(evidence)
        return all(len(journal[flow]) >= times for flow in flows) and journal

    journal = await eventually(lambda: begun(kinds, 1))
    [(busiest, _)] = Counter(journal[flow][0]["pid"] for flow in kinds).most_common(1)
    orphans = [flow for flow in kinds if journal[flow][0]["pid"] == busiest]
    died = time.time()
    cluster.replace_worker(next(worker for worker in cluster.workers if worker.pid == busiest))
    journal = await eventually(lambda: begun(orphans, 2), interval=0.5)
    (evidence / gate).touch()
    for flow in kinds:
        await client.result(flow)
    return [(kinds[flow], journal[flow][1]["at"] - died) for flow in orphans]
