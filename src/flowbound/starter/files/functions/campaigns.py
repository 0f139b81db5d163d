"""Proposing a campaign, and applying it. A person decides in between, and may take hours."""


async def propose(ctx, product: str, discount: int) -> str:
    """Ask a manager to approve a discount, in percent, on one dish."""
    campaign = {"product": product, "discount": discount}
    await ctx.approvals.request(f"{discount}% off {product}", campaign, key="campaign")
    return "sent for approval"


async def apply(ctx):
    decision = ctx.trigger.data
    # The decision's own `data` is the campaign, with any correction that the manager made.
    await ctx.records.create("campaign", decision["data"])
