"""How large a call will be, before it is made."""

from flash_eval_pipeline.core.calls import Call, Usage
from flash_eval_pipeline.core.contract.models import Settings
from flash_eval_pipeline.core.hashing import canonical_json
from flash_eval_pipeline.core.prices import PricePeriod

_DEFAULT_MAX_TOKENS = 4096
_TYPICAL_OUTPUT_TOKENS = 256
_BYTES_PER_TOKEN = 4
_FRAMING_TOKENS = 8  # around each message


def output_limit(settings: Settings) -> int:
    """`max_tokens`, or what stands in for it where a provider or a budget needs a number."""
    thinking = settings.thinking if type(settings.thinking) is int else 0
    return settings.max_tokens or _DEFAULT_MAX_TOKENS + max(thinking, 0)


def likely_usage(call: Call, output_tokens: int | None = None) -> Usage:
    """`output_tokens` is what the model's other answers took, if there are any."""
    output = _TYPICAL_OUTPUT_TOKENS if output_tokens is None else output_tokens
    return Usage(_prompt_tokens(call, _BYTES_PER_TOKEN), min(output, output_limit(call.request.settings)))


def worst_cost_usd(call: Call, prices: PricePeriod) -> float:
    """With a token for every byte of the prompt, at its dearest rate, and the longest answer allowed."""
    prompt, output = _prompt_tokens(call, 1), output_limit(call.request.settings)
    return max(prices.call_cost_usd(Usage(prompt, output)), prices.call_cost_usd(Usage(0, output, 0, prompt)))


def _prompt_tokens(call: Call, bytes_per_token: int) -> int:
    settings = call.request.settings
    texts = [message["content"] for message in call.request.messages]
    texts += [settings.system] if settings.system else []
    texts += [canonical_json(extra) for extra in (settings.json_schema, settings.extra_body) if extra]
    return sum(len(text.encode(errors="replace")) // bytes_per_token + _FRAMING_TOKENS for text in texts)
