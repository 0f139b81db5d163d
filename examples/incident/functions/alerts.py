async def announce(ctx):
    """Monitoring repeats an alert for as long as it fires. One incident an hour for each service is enough."""
    alert = {key: ctx.trigger.payload[key] for key in ("service", "summary")}
    await ctx.events.publish("alert_fired", alert, dedupe_key=alert["service"])


async def describe_trouble(ctx):
    event, about = ctx.trigger.payload["key"], ctx.trigger.payload["data"]
    if event == "approval.expired":
        return f"Nobody answered in time: {about['title']}"
    return f"{about['agent']}.{about['automation']} failed: {about['error']}"
