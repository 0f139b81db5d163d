"""The invariants. Each holds what Temporal says of a flow against what somebody else saw."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from chaos.load import CORRECTED_AMOUNT
from flowbound.client import FlowView

_FLAT_COSTS = {"reserve": 1, "pack": 1}


@dataclass
class Case:
    """All that is known of one flow."""

    order: dict
    flow: FlowView
    """The workflow's result."""
    page: FlowView
    """The read model, which pages and the API show."""
    journal: list[dict]
    """Each time that a function really began."""
    records: list[dict]
    bill: list
    """The price of each request that the model server received."""
    messages: list
    confirmed: dict

    def ran(self, function):
        return [line for line in self.journal if line["function"] == function]

    def runs(self, automation, *statuses):
        named = [run for run in self.flow.runs if run.automation == automation]
        return [run for run in named if not statuses or run.status in statuses]


def nothing_lost(case):
    flow, kind = case.flow, case.order["kind"]
    for run in flow.runs:
        if run.status == "failed" and not _is_explained(run.error, flow):
            yield f"{run.automation} failed: {run.error}"
        if run.ended_at is None or run.skip_reason not in (None, "flow_limit"):
            yield f"{run.automation} is {run.status} ({run.skip_reason})"
    own = {"plain": "reserve", "request": "ask", "refund": "refund", "burst": "split", "spend": "ponder"}[kind]
    expected = ["take", "reserve", own] if case.runs("take", "completed") else ["take"]
    if kind == "request" and flow.approvals:
        expected.append("apply")
    yield from (f"{name} never ran" for name in expected if not case.runs(name))
    limit = {"burst": "runs", "spend": "credits"}.get(kind)
    if limit and not flow.failed_runs and flow.stop_reason != limit:
        yield f"it is {flow.status}, and should have met its limit of {limit}"


def _is_explained(error, flow):
    by_crash = any(words in error for words in ("worker was lost", "was interrupted"))
    return by_crash or (flow.stop_reason == "credits" and "credit limit" in error)


def records_once(case):
    written = Counter(record["what"].split()[0] for record in case.records)
    for name in ("take", "reserve", "recount", "split", "pack", "ask", "apply"):
        if written[name] != len(case.runs(name, "completed")):
            yield f"{written[name]} records from {len(case.runs(name, 'completed'))} completed runs of {name}"
    if len({record["by"] for record in case.records}) != len(case.records):
        yield "one step wrote its record twice"
    if len(case.records) != sum(len(run.records) for run in case.flow.runs):
        yield "the flow does not list exactly its records"


def events_once(case):
    events = Counter(event.key for run in case.flow.runs for event in run.events if event.status == "published")
    for key, subscriber in (("placed", "reserve"), ("wanted", "recount"), ("piece", "pack")):
        if events[key] != len(case.runs(subscriber)):
            yield f"{events[key]} {key} events made {len(case.runs(subscriber))} runs"
    if events["placed"] > 1 or events["piece"] not in (0, 10):
        yield f"it published {dict(events)}"


def charges_once(case):
    calls = [call for run in case.flow.runs for call in run.model_calls]
    flat = sum(cost * len(case.runs(name, "completed", "failed")) for name, cost in _FLAT_COSTS.items())
    if case.flow.credits != flat + sum(call.credits for call in calls):
        yield f"its {case.flow.credits} credits are not the sum of its runs and calls"
    if Counter(call.credits for call in calls if not call.estimated and call.credits) - Counter(case.bill):
        yield "it was charged for a reply that the model never gave"
    if len(case.bill) > len(calls) or sum(case.bill) > case.flow.credits - flat:
        yield f"the model got {len(case.bill)} requests, and {len(calls)} were charged"


def approved_calls_once(case):
    amounts = [line["amount"] for line in case.ran("refund")]
    approved = any(approval.tool and approval.status == "approved" for approval in case.flow.approvals)
    went_well = approved and any(run.via == "approval" for run in case.runs("refund", "completed"))
    if amounts not in ([[CORRECTED_AMOUNT]] if went_well else [[], [CORRECTED_AMOUNT]] if approved else [[]]):
        yield f"refunds of {amounts}, approved: {approved}"


def decisions_stand(case):
    for approval in case.flow.approvals:
        told = [(decision.approved, decision.by) for decision in case.confirmed.get(approval.id, [])]
        if told not in ([], [(approval.status == "approved", approval.by)]):
            yield f"{told} was confirmed, and the approval is {approval.status} by {approval.by}"
        applied = [record["what"] for record in case.records if record["what"].startswith("apply")]
        if applied not in ([], [f"apply {approval.status}"]):
            yield f"the approval is {approval.status}, and its effects are {applied}"


def limits_hold(case):
    flow = case.flow
    runs = {line["key"] for line in case.journal if line["function"] not in ("note", "refund")}
    admitted = [run for run in flow.runs if run.status != "skipped"]
    with_functions = [run for run in admitted if run.agent != "sales"]
    if len(runs) > len(with_functions) or len(admitted) > flow.limits.runs:
        yield f"{len(runs)} runs ran functions, and {len(admitted)} were admitted"
    if max(flow.credits, sum(case.bill)) > flow.limits.credits or flow.overrun:
        yield f"it spent {flow.credits} credits, and was billed {sum(case.bill)}"
    if case.ran("overlap"):
        yield "two runs worked at once in a lane of one"


def messages_keep_their_key(case):
    sent = [message for run in case.flow.runs for message in run.messages if message.status == "sent"]
    keys = {delivery.key for delivery in case.messages}
    if not len(sent) <= len(keys) <= len(case.runs("refund")):
        yield f"{len(sent)} messages arrived under {len(keys)} idempotency keys"


def pages_agree(case):
    yield from _differences(case.page.model_dump(), case.flow.model_dump(), "flow")


def _differences(page, temporal, path):
    if isinstance(page, dict) and isinstance(temporal, dict) and page.keys() == temporal.keys():
        for key in page:
            yield from _differences(page[key], temporal[key], f"{path}.{key}")
    elif isinstance(page, list) and isinstance(temporal, list) and len(page) == len(temporal):
        for index, pair in enumerate(zip(page, temporal, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif page != temporal:
        yield f"{path} is {page!r:.200} on the page and {temporal!r:.200} in Temporal"


def dedupe_keys_once(cases):
    outcomes = defaultdict(list)
    for event in (event for case in cases for run in case.flow.runs for event in run.events if event.key == "wanted"):
        outcomes[event.data["product"]].append(event.status)
    for product, statuses in outcomes.items():
        if statuses.count("published") != 1:
            yield f"{product} was published {statuses.count('published')} times"


CHECKS = (
    nothing_lost,
    records_once,
    events_once,
    charges_once,
    approved_calls_once,
    decisions_stand,
    limits_hold,
    messages_keep_their_key,
    pages_agree,
)


def violations(cases):
    """What is wrong, by invariant."""
    found = {
        check.__name__: [f"{case.flow.id}: {fault}" for case in cases for fault in check(case)] for check in CHECKS
    }
    return found | {"dedupe_keys_once": list(dedupe_keys_once(cases))}


def toll(cases):
    """What the faults did cost, all of it within the guarantees."""
    begun = Counter((line["flow"], line["key"]) for case in cases for line in case.journal)
    runs = [run for case in cases for run in case.flow.runs if run.status != "skipped"]
    calls = [call for run in runs for call in run.model_calls]
    return {
        "runs": len(runs),
        "records": sum(len(case.records) for case in cases),
        "approvals": sum(len(case.flow.approvals) for case in cases),
        "approved calls made": sum(len(case.ran("refund")) for case in cases),
        "approved calls of unknown outcome": sum("outcome is unknown" in (run.error or "") for run in runs),
        "functions called": len(begun),
        "functions repeated": sum(count > 1 for count in begun.values()),
        "runs that ran out of attempts": sum("no attempts left" in (run.error or "") for run in runs),
        "model calls": len(calls),
        "model calls charged an estimate": sum(call.estimated for call in calls),
        "messages repeated": sum(len(case.messages) - len({each.key for each in case.messages}) for case in cases),
    }
