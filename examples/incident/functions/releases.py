import evidence


async def roll_back(ctx, service: str, version: str) -> str:
    """Put an earlier version of a service back into production."""
    known = [deploy["version"] for deploy in await evidence.recent_deploys(ctx, service)]
    if version not in known:
        raise ValueError(f"{service} has no version {version}")
    # This example only keeps a record. Call your deploy system here, through `ctx.effect`.
    await ctx.records.create("rollback", {"service": service, "version": version})
    return f"{service} is back on {version}."
