"""What goes into the call engine, and what comes out."""

from dataclasses import dataclass
from typing import Literal, TypedDict

from flash_eval_pipeline.core.contract.models import Settings

# Why a reply ended, in our words. Only a complete one is read as an answer.
Stop = Literal["complete", "cut_off", "refused", "blocked", "failed"]


class Message(TypedDict):
    role: str
    content: str


@dataclass(frozen=True, slots=True)
class Call:
    """One question for one model."""

    model: str  # the contract's key
    input_id: str
    messages: tuple[Message, ...]  # empty where the model's answers are recorded
    settings: Settings  # final: the model's own, with the caller's overlaid; `system` is text
    repeat: int = 0


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts in buckets that do not overlap. Thinking is output."""

    input_tokens: int  # neither read from nor written to the provider's cache
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


@dataclass(frozen=True, slots=True)
class Answer:
    """What a model said. None stands for unknown, never for zero."""

    text: str
    stop: Stop = "complete"
    stop_reason: str | None = None  # in the provider's words
    served_model: str | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    latency_ms: float | None = None  # the answering attempt alone
    lag_ms: float = 0.0  # how much of the latency may be our own process being busy
    attempts: int = 1
    replayed: bool = False  # read from the journal, not paid for in this run


@dataclass(frozen=True, slots=True)
class NoAnswer:
    """No answer came: an outage, a spent quota or budget, or no recorded row."""

    reason: str  # one line with cause and remedy, alike for alike causes so that reports can count them


CallResult = Answer | NoAnswer
