"""Builds Pydantic AI's client for a model. Provider libraries are slow to import, so call this in a thread."""

import re
from urllib.parse import urlsplit

from pydantic_ai.models import Model as Client
from pydantic_ai.models import infer_model
from pydantic_ai.providers import infer_provider_class

from flowbound.core.definitions.model import Model

# Given nothing, the libraries would look for a key in the environment.
_NO_KEY = "none"
_OPENAI_HOSTS = (".openai.com", ".azure.com")
_OPENAI_REASONING_MODEL = re.compile(r"o\d|gpt-[5-9]")


def build_client(model: Model, key: str | None) -> Client:
    if model.provider == "openai":
        return _chat_completions(model, key or _NO_KEY)
    provider = infer_provider_class(model.provider)(api_key=key or _NO_KEY, base_url=model.base_url)  # type: ignore[call-arg]
    if model.provider == "anthropic":
        _ = provider.client.beta.messages  # The library imports this on first use.
    return infer_model(f"{model.provider}:{model.model}", lambda _name: provider)


def _chat_completions(model: Model, key: str) -> Client:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(api_key=key, base_url=model.base_url)
    _ = provider.client.chat.completions  # The library imports this on first use.
    # Other servers may ignore `max_completion_tokens` in silence, and OpenAI's reasoning models refuse `max_tokens`.
    host = urlsplit(provider.base_url).hostname or ""
    is_openai = host.endswith(_OPENAI_HOSTS) or bool(_OPENAI_REASONING_MODEL.match(model.model))
    profile = OpenAIModelProfile(
        openai_chat_supports_max_completion_tokens=is_openai, openai_system_prompt_role="system"
    )
    return OpenAIChatModel(model.model, provider=provider, profile=profile)
