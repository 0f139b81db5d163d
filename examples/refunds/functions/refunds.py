from decimal import Decimal

import payments

APPROVAL_ABOVE = Decimal(200)


async def cancel_order(ctx):
    await ctx.records.create("cancellation", {"order": ctx.trigger.payload["order"]})


async def assess(ctx):
    """A refund is owed for a cancelled order that has none yet, or whose request nobody answered."""
    payment = ctx.trigger.payload["data"]["object"]
    order = payment["metadata"]["order"]
    is_cancelled = bool(await ctx.records.find("cancellation", order=order))
    refund = await _refund_of(ctx, order)
    return {
        "owed": is_cancelled and (refund is None or refund["values"]["status"] == "expired"),
        "order": order,
        "payment": payment["id"],
        "amount": f"{Decimal(payment['amount_received']) / 100:.2f}",
    }


async def open_refund(ctx):
    """The record outlasts this run's slot, so it is what turns other deliveries away while finance decides."""
    order, amount = ctx.check["order"], ctx.check["amount"]
    needs_approval = Decimal(amount) > APPROVAL_ABOVE
    status = "awaiting_approval" if needs_approval else "due"
    values = {"order": order, "payment": ctx.check["payment"], "amount": amount, "status": status}
    if lapsed := await _refund_of(ctx, order):
        await ctx.records.update("refund", lapsed["id"], values)
    else:
        await ctx.records.create("refund", values)

    if needs_approval:
        # An approver may correct the data but not the key, so the order goes there.
        title = f"Refund ${amount} for order {order}"
        await ctx.approvals.request(title, {"amount": amount}, key=order, approvers=["finance"], expires_hours=48)
    else:
        await ctx.events.publish("refund_due", {"order": order})


async def settle(ctx):
    decision = ctx.trigger.data
    refund = await _refund_of(ctx, decision["key"])
    if not decision["approved"]:
        await ctx.records.update("refund", refund["id"], {"status": "rejected"})
        return
    amount, paid = Decimal(decision["data"]["amount"]), Decimal(refund["values"]["amount"])
    if not 0 < amount <= paid:
        raise ValueError(f"a refund is above 0 and at most the {paid} that was paid, not {amount}")
    await ctx.records.update("refund", refund["id"], {"status": "due", "amount": amount})
    await ctx.events.publish("refund_due", {"order": decision["key"]})


async def lapse(ctx):
    refund = await _refund_of(ctx, ctx.trigger.data["key"])
    await ctx.records.update("refund", refund["id"], {"status": "expired"})


async def pay(ctx):
    order = ctx.trigger.data["order"]
    refund = await _refund_of(ctx, order)
    if refund is None or refund["values"]["status"] != "due":
        return "Nothing is due."
    payment, amount = refund["values"]["payment"], refund["values"]["amount"]
    cents = int(Decimal(amount) * 100)
    # With a key, the effect happens once for the order, whichever flow or attempt asks.
    receipt = await ctx.effect("refund", payments.refund, order, payment, cents, key=order, simulated="re_simulated")
    await ctx.records.update("refund", refund["id"], {"status": "paid", "receipt": receipt})
    await ctx.events.publish("refunded", {"order": order, "amount": amount}, dedupe_key=order)
    return f"Refunded ${amount}."


async def _refund_of(ctx, order):
    return await ctx.records.first("refund", order=order)
