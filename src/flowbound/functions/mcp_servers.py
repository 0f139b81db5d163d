"""Listing and calling the tools of MCP servers. Each use has a connection of its own, so no run sees another's."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from flowbound.core.data import clip, compact
from flowbound.core.definitions.mcp import McpServer
from flowbound.errors import FlowboundError, InvalidInput

if TYPE_CHECKING:
    from mcp import Client

Arguments = Mapping[str, Any]

_LISTING_SECONDS = 30
_LISTING_KEPT_SECONDS = 300
_MAX_PAGES = 100


class McpFailure(FlowboundError):
    """The server could not be reached, or broke the protocol."""


@dataclass(frozen=True)
class RemoteTool:
    description: str
    schema: dict[str, Any]
    read_only: bool

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Raises InvalidInput, so that nobody is asked to approve a call that the server would refuse."""
        from jsonschema import Draft202012Validator, exceptions, validators
        from referencing import Registry

        # With an empty registry, a `$ref` in a server's schema fetches nothing.
        validator = validators.validator_for(self.schema, Draft202012Validator)(self.schema, registry=Registry())
        try:
            error = exceptions.best_match(validator.iter_errors(arguments))
        except Exception as broken:  # the schema is the server's, and may be wrong in any way
            raise InvalidInput(f"The server's schema for this tool is unusable: {clip(str(broken), 200)}") from None
        if error:
            raise InvalidInput(f"The arguments do not fit. `{error.json_path}`: {clip(error.message, 300)}.")
        return arguments


class McpServers:
    """One for a worker."""

    def __init__(self) -> None:
        self._listings: dict[McpServer, tuple[float, dict[str, RemoteTool]]] = {}
        self._locks: dict[McpServer, asyncio.Lock] = {}

    async def tools(self, name: str, server: McpServer) -> dict[str, RemoteTool]:
        async with self._locks.setdefault(server, asyncio.Lock()):
            if server not in self._listings or self._listings[server][0] < time.monotonic():
                async with _connected(name, server, _LISTING_SECONDS) as client:
                    self._listings[server] = time.monotonic() + _LISTING_KEPT_SECONDS, await _list(client)
        return self._listings[server][1]

    async def call(
        self, name: str, server: McpServer, tool: str, arguments: Mapping[str, Any], seconds: float
    ) -> tuple[str, bool]:
        """The result as text, and whether the tool reports it as an error."""
        async with _connected(name, server, seconds) as client:
            result = await client.call_tool(tool, dict(arguments))
        blocks = [block.text if block.type == "text" else f"[{block.type} left out]" for block in result.content]
        text = "\n".join(blocks) or ("" if result.structured_content is None else compact(result.structured_content))
        return text, bool(result.is_error)


async def _list(client: "Client") -> dict[str, RemoteTool]:
    found, cursor = {}, None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            read_only = bool(tool.annotations and tool.annotations.read_only_hint)
            found[tool.name] = RemoteTool(tool.description or "", tool.input_schema, read_only)
        if not (cursor := page.next_cursor):
            break
    return found


@asynccontextmanager
async def _connected(name: str, server: McpServer, seconds: float) -> AsyncIterator["Client"]:
    try:
        await asyncio.to_thread(import_module, "mcp")  # a second of work, which must not hold up heartbeats
    except ModuleNotFoundError:
        raise McpFailure(f"The MCP server `{name}` needs Flowbound's `mcp` extra on the worker.") from None
    try:
        async with asyncio.timeout(seconds), AsyncExitStack() as stack:
            yield await _open(stack, server)
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        told = f"no answer within {seconds:g} seconds" if isinstance(cause, TimeoutError) else str(cause) or repr(cause)
        raise McpFailure(f"The MCP server `{name}` failed: {clip(told, 300)}") from None


async def _open(stack: AsyncExitStack, server: McpServer) -> "Client":
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client

    if server.command:
        env = {variable: _secret(variable) for variable in server.pass_env}
        program = StdioServerParameters(command=server.command[0], args=list(server.command[1:]), env=env)
        # What the program prints may hold the secrets that it was given, so it stays out of the worker's log.
        transport = stdio_client(program, stack.enter_context(open(os.devnull, "w")))  # noqa: ASYNC230, PTH123, SIM115
    else:
        headers = {"Authorization": f"Bearer {_secret(server.token_env)}"} if server.token_env else {}
        http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=None))
        transport = streamable_http_client(server.url or _secret(server.url_env or ""), http_client=http)
    return await stack.enter_async_context(Client(transport, validate_tool_results=False))


def _secret(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise InvalidInput(f"the environment variable {variable} is not set on the worker")
    return value
