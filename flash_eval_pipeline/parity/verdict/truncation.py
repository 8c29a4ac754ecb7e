"""Servers that cut long prompts without saying so. Their bill is lower, but that is no saving."""

from collections.abc import Mapping
from dataclasses import replace

from flash_eval_pipeline.core.calls import Usage

# Tokenizers differ by about a third. A prompt that counts under half of the baseline's tokens has lost some.
_MOST_RATIO = 2
_LEAST_MISSING = 200
_SMALLEST_WINDOW = 500
_LEAST_AT_CEILING = 3


def missing_tokens(counted: Mapping[str, int], expected: Mapping[str, float], own_prompt: bool) -> dict[str, int]:
    """Sample id to the prompt tokens that a challenger's count lacks against the baseline's, where that is suspect.

    A challenger with a prompt of its own may rightly count far fewer, so only a ceiling gives its server away.
    """
    both = {name: (tokens, expected[name]) for name, tokens in counted.items() if tokens and expected.get(name)}
    ceiling = max((tokens for tokens, _ in both.values()), default=0)
    # A ceiling shows as counts that stop growing while the baseline's go on.
    at_ceiling = {name: wanted for name, (tokens, wanted) in both.items() if tokens >= 0.99 * ceiling}
    shortest = min(at_ceiling.values(), default=0)
    has_ceiling = (
        ceiling >= _SMALLEST_WINDOW
        and len(at_ceiling) >= _LEAST_AT_CEILING
        and max(at_ceiling.values()) > 1.25 * shortest
    )
    missing = {
        name: round(wanted - (shortest if own_prompt else tokens))
        for name, (tokens, wanted) in both.items()
        if (has_ceiling and name in at_ceiling) or (not own_prompt and wanted > _MOST_RATIO * tokens)
    }
    return {name: tokens for name, tokens in missing.items() if tokens >= _LEAST_MISSING}


def restored(usage: Usage | None, missing: int) -> Usage | None:
    return replace(usage, input_tokens=usage.input_tokens + missing) if usage and missing else usage
