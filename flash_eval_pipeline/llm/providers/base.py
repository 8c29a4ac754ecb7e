"""What a provider's module offers, and what the modules share."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from pydantic import BaseModel, ConfigDict, Field

from flash_eval_pipeline.core.calls import Call, Message, Response
from flash_eval_pipeline.core.contract.models import Settings
from flash_eval_pipeline.core.errors import suggest

if TYPE_CHECKING:
    import httpx2

    from flash_eval_pipeline.llm.weights import Weights

Send = Callable[[Call], Awaitable[bytes | str]]
Count = Annotated[int, Field(ge=0, lt=2**31)] | None
Label = Annotated[str, Field(max_length=500)] | None


@dataclass(frozen=True)
class Endpoint:
    address: str
    model: str
    api_key: str | None = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    weights: "Weights | None" = None  # of a local model, which has no address

    @property
    def secrets(self) -> list[str]:
        """What must not be quoted. A header may be a scheme and a token; a short value would match words."""
        values = [self.api_key or "", *self.headers.values()]
        return [value.split()[-1] for value in values if value and len(value.split()[-1]) >= 6]


class Provider(Protocol):
    """A module in this package. It imports its SDK inside `connect`, and nowhere else."""

    ADDRESS: str
    ADDRESS_ENV: str
    KEY_ENVS: tuple[str, ...]
    OTHERS_SERVE_IT: bool  # if so, the usual key is not sent to another `base_url`

    def problem_with(self, settings: Settings) -> str | None:
        """Why these settings cannot be sent, as the end of a sentence about the provider."""

    def connect(self, endpoint: Endpoint, http: "httpx2.AsyncClient") -> Send:
        """A function that makes one request through `http`, with no retry, and gives the reply's body."""

    def read(self, document: object) -> Response:
        """Text, stop, served model and usage. Raises `ValidationError` for what is not a reply."""


class Wired(BaseModel):
    """The part of a reply that we read. The SDKs' own types check nothing, and are slower to build."""

    model_config = ConfigDict(protected_namespaces=())


def level_problem(settings: Settings, levels: Sequence[str]) -> str | None:
    if isinstance(level := settings.thinking, str) and level not in levels:
        return f"has no `thinking` level '{level}'. {suggest(level, [*levels, 'true', 'false'])}"
    return None


def split_system(call: Call) -> tuple[str, list[Message]]:
    """For providers that take the system prompt apart from the turns."""
    turns = [message for message in call.request.messages if message["role"] not in ("system", "developer")]
    texts = [message["content"] for message in call.request.messages if message["role"] in ("system", "developer")]
    return "\n\n".join(filter(None, [call.request.settings.system, *texts])), turns


def request_body(fields: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """The fields that are set, with `extra_body` merged in. A null there takes a field out."""
    merged = _merged(fields, settings.extra_body or {})
    return {name: value for name, value in merged.items() if value is not None}


def _merged(base: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    both = [name for name in extra if isinstance(extra[name], dict) and isinstance(base.get(name), dict)]
    return base | extra | {name: _merged(base[name], extra[name]) for name in both}
