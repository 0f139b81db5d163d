"""A language model: where it is, and what it costs."""

from pydantic import Field

from flowbound.core.definitions.base import Attempts, Credits, Definition, EnvName, Seconds


class Price(Definition):
    input: Credits
    output: Credits


class Model(Definition):
    provider: str
    """`openai` for any Chat Completions server, `anthropic`, `scripted`, or another that Pydantic AI knows."""
    model: str = ""
    base_url: str | None = None
    api_key_env: EnvName | None = None
    """The environment variable that holds the key."""
    max_output_tokens: int = Field(1024, ge=1, le=1_000_000)
    credits_per_1k: Price | None = None
    """Credits for 1,000 tokens. Needed only where the price is not known."""
    attempts: Attempts = 3
    timeout_seconds: Seconds = 120
