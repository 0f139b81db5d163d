import asyncio
from uuid import uuid4

import pytest

from flowbound.client import Refused


def payment(dollars, order="A-17", kind="payment_intent.succeeded"):
    paid = {"id": "pi_1", "amount_received": round(dollars * 100), "currency": "usd", "metadata": {"order": order}}
    return {"id": f"evt_{uuid4().hex}", "type": kind, "data": {"object": paid}}


def statuses(flowbound):
    return [refund["status"] for refund in flowbound.records("refund")]


@pytest.fixture(autouse=True)
def stripe(flowbound):
    flowbound.seed("cancellation", order="A-17")
    return flowbound.mock("payments.refund", return_value="re_1")


def test_the_workspace_has_no_warnings(flowbound):
    assert flowbound.warnings == []


@pytest.mark.parametrize(("amount", "asks"), [("200.00", 0), ("200.01", 1)])
def test_finance_is_asked_only_above_200(flowbound, amount, asks):
    called = flowbound.call("refunds.open_refund", check={"order": "A-17", "payment": "pi_1", "amount": amount})

    assert (len(called.approvals), len(called.events)) == (asks, 1 - asks)


def test_nothing_is_owed_for_an_order_that_stands(flowbound):
    assert flowbound.call("refunds.assess", payload=payment(40, order="B-2")).result["owed"] is False


def test_a_small_payment_goes_straight_back(flowbound, stripe):
    flowbound.script("support", "Your $40.10 is on its way back.")
    assert flowbound.webhook("billing.review", payment(40.10, kind="payment_intent.created")) is None

    flow = flowbound.webhook("billing.review", payment(40.10))

    flow.assert_completed().assert_ran("billing.review", "billing.pay", "support.draft_message")
    assert flow.run("support.draft_message").reply == "Your $40.10 is on its way back."
    stripe.assert_called_once_with("A-17", "pi_1", 4010)


def test_repeated_and_concurrent_deliveries_refund_once(flowbound, stripe):
    async def slow_look_up(ctx, order):
        found = await ctx.records.find("refund", order=order)
        await asyncio.sleep(0.2)  # time for another delivery to overtake this one, if it could
        return found[0] if found else None

    flowbound.mock("refunds._refund_of", side_effect=slow_look_up)
    event = payment(40)
    deliveries = [event, event, payment(40), payment(40)]

    flows = [flowbound.webhook("billing.review", each, wait=False) for each in deliveries]

    assert flows[0].id == flows[1].id
    for flow in flows:
        flow.wait().assert_completed()
    stripe.assert_called_once()
    assert statuses(flowbound) == ["paid"]


def test_a_large_refund_waits_for_finance_and_turns_other_deliveries_away(flowbound, stripe):
    flow = flowbound.webhook("billing.review", payment(250)).assert_awaiting_approval()
    flowbound.webhook("billing.review", payment(250)).assert_completed().assert_ran("billing.review")
    with pytest.raises(Refused, match="may not decide"):
        flow.approve(by="ada")
    stripe.assert_not_called()

    flow.approve(by="finance", args={"amount": "100.00"}).assert_completed()
    flowbound.emit("billing.refund_due", {"order": "A-17"}).assert_completed()

    stripe.assert_called_once_with("A-17", "pi_1", 10000)
    assert statuses(flowbound) == ["paid"]


def test_an_unanswered_request_is_made_again_but_a_rejected_one_is_not(flowbound, stripe):
    flowbound.webhook("billing.review", payment(250)).expire().assert_completed()
    assert statuses(flowbound) == ["expired"]

    flowbound.webhook("billing.review", payment(250)).reject().assert_completed()
    flowbound.webhook("billing.review", payment(250)).assert_completed()

    assert statuses(flowbound) == ["rejected"]
    stripe.assert_not_called()


def test_finance_cannot_refund_more_than_was_paid(flowbound):
    flowbound.seed("refund", order="A-17", payment="pi_1", amount="250.00", status="awaiting_approval")
    decision = {"key": "A-17", "approved": True, "data": {"amount": "900"}}

    with pytest.raises(ValueError, match="at most the 250"):
        flowbound.call("refunds.settle", payload={"data": decision})
