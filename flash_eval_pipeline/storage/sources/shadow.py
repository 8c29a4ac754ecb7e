"""Logged live calls with the baseline's answers from shadow checks, for a golden set of today's traffic."""

from collections.abc import Iterable, Iterator
from typing import Any

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.interactions import ShadowPair
from flash_eval_pipeline.storage.files import Row
from flash_eval_pipeline.storage.interactions.shadow import fair_sample, read_pairs
from flash_eval_pipeline.storage.presets.calls import usage_object
from flash_eval_pipeline.storage.presets.own import assistant_message


def with_shadow_answers(contract: Contract, rows: Iterable[Row], surface: str | None) -> Iterator[Row]:
    """A call that was not drawn still counts as volume, but has no stored answer even if the baseline gave its own.

    Otherwise the calls that a cascade escalated, which are the hard ones, would outnumber the others.
    """
    logged = [pairs for (name, _), pairs in read_pairs(contract.output_dir, with_text=True).items() if name == surface]
    drawn = {pair.trace_id: pair for pairs in logged for pair in fair_sample(pairs) if pair.baseline_output}
    if not drawn:
        raise FlashEvalError(
            f"No answer of the baseline is logged by a shadow check of '{surface}'. "
            "Give the surface a `shadow` share, with `log_text` on, and see `flash-eval shadow`."
        )
    # These stand with what the baseline gave, so that a record counts them as traffic that it does not cover.
    drawn |= {pair.trace_id: pair for pairs in logged for pair in pairs if pair.outcome == "unreadable"}
    for row in rows:
        pair = drawn.get(row.values["input_id"])
        row.values |= _answer_in(pair) if pair else {"haiku_output": None, "response": None, "another_model": True}
        yield row


def _answer_in(pair: ShadowPair) -> dict[str, Any]:
    output, usage = pair.baseline_output, pair.usage
    return {
        "haiku_output": output,
        "response": output and assistant_message(output),
        "usage": usage_object(usage),
        "cost_usd": None,
        "latency_ms": pair.latency_ms,
        "input_tokens": usage and usage.prompt_tokens,
        "output_tokens": usage and usage.output_tokens,
    }
