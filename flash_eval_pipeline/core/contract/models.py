"""The contract's `models` section."""

import re
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from flash_eval_pipeline.core.contract.base import EnvName
from flash_eval_pipeline.core.record import Record


class Price(Record):
    """USD per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = Field(default=None, description="Default: the input price.")
    cache_write: NonNegativeFloat | None = Field(default=None, description="Default: the input price.")
    note: str | None = Field(default=None, description="Shown beside the price in records, such as its source.")


class Settings(Record):
    """What can change a model's answer. Anything left out is not sent."""

    system: str | None = Field(default=None, description="The system prompt, or a .md, .txt or .j2 file with it.")
    max_tokens: PositiveInt | None = None
    temperature: NonNegativeFloat | None = None
    thinking: bool | int | str | None = Field(
        default=None, description="false, true, a token budget, or an effort level such as low."
    )
    json_schema: dict[str, Any] | None = Field(default=None, description="Ask for structured output of this shape.")
    extra_body: dict[str, Any] | None = Field(default=None, description="Merged into the request as it is.")

    def overlaid(self, other: "Settings") -> "Settings":
        """These settings, with those that `other` gives taking their place."""
        given = {name: getattr(source, name) for source in (self, other) for name in _given(source)}
        return Settings(**given)


def _given(settings: Settings) -> list[str]:
    return [name for name in Settings.model_fields if getattr(settings, name) is not None]


def address_problem(address: str) -> str | None:
    try:
        url = urlsplit(address)
        if "@" in url.netloc or url.query:
            return "an address takes no password or query; give secrets by `api_key_env` or `headers_env`"
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and not re.search(r"\s", address):
            return None
    except ValueError:
        pass
    return "write the address in full, such as http://127.0.0.1:8000/v1"


class Model(Settings):
    """One model at one address, or a file of its recorded answers."""

    provider: Literal["anthropic", "google", "openai", "recorded"]
    model: str | None = Field(default=None, description="The provider's name for the model.")
    path: str | None = Field(default=None, description="For `recorded`: the file of answers.")
    base_url: str | None = None
    api_key_env: EnvName | None = Field(default=None, description="Default: the provider's usual variable.")
    headers_env: dict[str, EnvName] = Field(default={}, description="Header name to the variable with its value.")
    price: Price | None = Field(default=None, description="Default: the price that genai-prices lists.")
    prompts: dict[str, str] = Field(default={}, description="Operation to this model's own prompt file.")
    concurrency: PositiveInt = 16
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveFloat | None = None
    timeout_s: PositiveFloat = 120
    max_attempts: PositiveInt = 5

    @property
    def settings(self) -> Settings:
        return Settings().overlaid(self)

    @model_validator(mode="after")
    def _says_what_to_ask(self) -> Self:
        needed = "path" if self.provider == "recorded" else "model"
        if getattr(self, needed) is None:
            raise ValueError(f"provider '{self.provider}' needs `{needed}`")
        if self.base_url is not None and (problem := address_problem(self.base_url)):
            raise ValueError(f"`base_url`: {problem}")
        for header in self.headers_env:
            if not re.fullmatch(r"[\w-]+", header, re.ASCII):
                raise ValueError(f"`headers_env`: '{header}' is not a header's name")
        return self
