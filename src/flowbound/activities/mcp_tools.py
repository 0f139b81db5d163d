"""An agent's tools that an MCP server provides."""

from flowbound.activities.work import AttemptFailed, Work
from flowbound.core.data import clip, suggest
from flowbound.core.definitions.agent import Agent, Tool
from flowbound.core.flow.outcomes import Outcome
from flowbound.errors import NotFound
from flowbound.functions.mcp_servers import Arguments, McpFailure, RemoteTool

_MAX_RESULT_CHARACTERS = 1024 * 1024


async def described(work: Work, owner: Agent, tool: Tool) -> tuple[Tool, RemoteTool]:
    """The tool as its server lists it, and its settings with `writes` settled."""
    server, _, name = (tool.mcp or "").partition(".")
    listed = await work.services.mcp.tools(server, owner.mcp_servers[server])
    if name not in listed:
        raise NotFound(f"The MCP server `{server}` has no tool `{name}`. {suggest(name, listed)}")
    writes = not listed[name].read_only if tool.writes is None else tool.writes
    return tool.model_copy(update={"writes": writes}), listed[name]


async def call(work: Work, tool: Tool, arguments: Arguments) -> Outcome:
    server, _, name = (tool.mcp or "").partition(".")
    try:
        text, failed = await work.services.mcp.call(
            server, work.agent.mcp_servers[server], name, arguments, tool.timeout_seconds
        )
    except McpFailure as failure:
        if tool.writes and not tool.attempts:
            # The protocol has no idempotency key, so a second attempt could make the change twice.
            return work.failed(f"{failure}. The call may or may not have taken effect, and was not repeated.")
        raise AttemptFailed(work.failed(str(failure))) from None
    if failed:
        return work.failed(f"`{tool.mcp}` failed: {text}")
    return Outcome(details=work.details(text=clip(text, _MAX_RESULT_CHARACTERS)))
