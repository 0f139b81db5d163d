"""Connecting to Temporal with its standard settings."""

import asyncio

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from flowbound.errors import Unavailable

_CONNECT_SECONDS = 5


async def connect(address: str | None = None, *, lazy: bool = False) -> Client:
    """Connect as the `TEMPORAL_*` variables and profile say, TLS and API key included. `address` overrides theirs.

    A lazy client connects when first used, so that a server can start while Temporal is down.
    """
    config = ClientConfig.load_client_connect_config()
    target = config["target_host"] = address or config.get("target_host") or "localhost:7233"
    try:
        return await asyncio.wait_for(Client.connect(**config, lazy=lazy), _CONNECT_SECONDS)
    except (RuntimeError, ValueError, TimeoutError) as error:
        cause = "connection refused" if "refused" in str(error) else str(error)[:200] or "timed out"
        raise Unavailable(
            f"Cannot reach Temporal at {target} ({cause}). Start `flowbound dev`, or set TEMPORAL_ADDRESS."
        ) from None
