"""Connecting to Temporal with its standard settings."""

import asyncio

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from flowbound.client.encryption import data_converter
from flowbound.errors import InvalidInput, Unavailable

_CONNECT_SECONDS = 5
_START_ONE = "Start `flowbound dev`, or set TEMPORAL_ADDRESS."


async def connect(address: str | None = None, *, lazy: bool = False) -> Client:
    """Connect as the `TEMPORAL_*` variables and profile say, TLS and API key included. `address` overrides theirs.

    Payloads are encrypted if FLOWBOUND_PAYLOAD_KEYS is set. A lazy client connects when first used, so that a server
    can start while Temporal is down.
    """
    try:
        config = ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError) as error:
        raise InvalidInput(f"Temporal's settings cannot be read: {error}") from None
    target = config["target_host"] = address or config.get("target_host") or "localhost:7233"
    converter = data_converter()
    try:
        return await asyncio.wait_for(Client.connect(**config, data_converter=converter, lazy=lazy), _CONNECT_SECONDS)
    except (RuntimeError, ValueError, TimeoutError) as error:
        cause = "connection refused" if "refused" in str(error) else str(error)[:200] or "timed out"
        advice = "Check the address and TLS settings." if config.get("tls") else _START_ONE
        raise Unavailable(f"Cannot reach Temporal at {target} ({cause}). {advice}") from None
