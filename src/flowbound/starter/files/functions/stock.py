"""A check and an action. Each takes `ctx`, its way into the flow."""

# Portions left. Read your own system here; `ctx.http` is an aiohttp session.
STOCK_ROOM = {"basil": 2, "mozzarella": 60, "mushrooms": 35, "tomatoes": 80}
LOW = 10
CRITICAL = 3


async def find_low(ctx):
    """What a check returns is tested by `continue_if`, and handed to the action as `ctx.check`."""
    items = [
        {"product": product, "remaining": remaining, "level": "critical" if remaining <= CRITICAL else "low"}
        for product, remaining in STOCK_ROOM.items()
        if remaining <= LOW
    ]
    return {"count": len(items), "items": items}


async def raise_alerts(ctx):
    for item in ctx.check["items"]:
        await ctx.events.publish("stock_low", item, dedupe_key=item["product"])
