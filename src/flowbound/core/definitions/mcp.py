"""A server whose tools an agent may use over the Model Context Protocol."""

from typing import Self

from pydantic import Field, model_validator

from flowbound.core.definitions.base import Definition, EnvName


class McpServer(Definition):
    command: tuple[str, ...] = ()
    """The program and its arguments, for a server that speaks on standard input and output."""
    pass_env: tuple[EnvName, ...] = ()
    """The worker's environment variables that the program gets, beside PATH, HOME and the like."""
    url: str | None = Field(None, pattern=r"^https?://[^\s@]+$")
    """The address of a server that speaks Streamable HTTP."""
    url_env: EnvName | None = None
    """The environment variable that holds the address, if that is a secret."""
    token_env: EnvName | None = None
    """The environment variable that holds a bearer token for the address."""

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if sum(map(bool, (self.command, self.url, self.url_env))) != 1:
            raise ValueError("an MCP server has exactly one of `command`, `url` and `url_env`")
        if self.token_env if self.command else self.pass_env:
            raise ValueError("`pass_env` goes with `command`, and `token_env` with an address")
        return self
