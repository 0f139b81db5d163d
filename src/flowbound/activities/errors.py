"""Errors as they go into histories, logs and pages: short, located, and without secrets."""

import os
import re
from urllib.parse import quote, quote_plus

from flowbound.activities.work import Work
from flowbound.core.data import clip_bytes
from flowbound.core.flow.outcomes import Outcome
from flowbound.core.release import Release
from flowbound.errors import FlowboundError
from flowbound.functions.loader import locate

_MAX_ERROR_BYTES = 500
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|DSN|DATABASE_URL", re.IGNORECASE)


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, FlowboundError) else f"{type(error).__name__}: {error}".removesuffix(": ")
    place = locate(error)
    return f"{place[0]}:{place[1]}: {text}" if place else text


def scrub(text: str, release: Release) -> str:
    """`text` without the value of any variable that the workspace names, or whose name suggests a secret."""
    named = set(re.findall(r'"\w+_env":"(\w+)"', release.model_dump_json()))
    servers = (server for version in release.versions.values() for server in version.agent.mcp_servers.values())
    named.update(name for server in servers for name in server.pass_env)
    # A key that was read from a file often ends in a line end, which an error shows escaped or not at all.
    variables = ((name, value.strip()) for name, value in os.environ.items())
    for name, value in sorted(variables, key=lambda variable: -len(variable[1])):
        if len(value) >= 8 and (name in named or _SECRET_NAME.search(name)):
            for spelling in (value, repr(value)[1:-1], quote(value), quote(value, safe=""), quote_plus(value)):
                text = text.replace(spelling, f"<{name}>")
    return text.encode(errors="replace").decode()


def scrubbed(outcome: Outcome, work: Work) -> Outcome:
    if outcome.error is None:
        return outcome
    error = clip_bytes(scrub(outcome.error, work.release), _MAX_ERROR_BYTES)
    details = outcome.details and outcome.details.model_copy(update={"error": error})
    return outcome.model_copy(update={"error": error, "details": details})
