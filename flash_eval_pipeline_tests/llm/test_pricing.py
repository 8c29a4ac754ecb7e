from datetime import UTC, date, datetime

import genai_prices
import pytest

from flash_eval_pipeline.core.calls import Usage
from flash_eval_pipeline.core.contract.models import Model
from flash_eval_pipeline.llm.pricing import price_schedule
from flash_eval_pipeline_tests.llm.tools import (
    DAY,
)


def schedule(provider, name, **extra):
    return price_schedule(Model(provider=provider, model=name, path="x", **extra), DAY)


@pytest.mark.parametrize("usage", [Usage(10, 5, 100, 20), Usage(100_000, 7), Usage(100_000, 7, 1), Usage(300_000, 900)])
@pytest.mark.parametrize(
    ("provider", "name"),
    [
        ("anthropic", "claude-haiku-4-5-20251001"),
        ("anthropic", "claude-haiku-5-5"),
        ("google", "gemini-3.8-flash"),
        ("google", "gemini-2.5-pro"),
        ("openai", "gpt-4o-mini-2024-07-18"),
    ],
)
def test_costs_agree_with_genai_prices_in_every_period(provider, name, usage):
    theirs = genai_prices.Usage(
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    for period in schedule(provider, name).periods:
        moment = datetime(*period.start.timetuple()[:3], tzinfo=UTC)
        total = genai_prices.calc_price(theirs, name, provider_id=provider, genai_request_timestamp=moment).total_price
        assert period.cost_usd([usage]) == total
        assert period.call_cost_usd(usage) == pytest.approx(float(total))


def test_an_announced_change_is_a_period():
    periods = schedule("google", "gemini-3.8-flash").periods
    assert [(period.start, period.tiers[0].input) for period in periods] == [(DAY, 0.75), (date(2027, 1, 1), 1.5)]


@pytest.mark.parametrize("name", ["my-finetune", "claude-haiku-4-5-distilled", "claude-opus-4-10", "gemma-3-27b"])
def test_a_name_that_only_looks_listed_has_no_price(name):
    assert schedule("openai", name, base_url="http://127.0.0.1:8000/v1") is None


def test_the_contracts_price_stands_beside_the_listed_one():
    prices = schedule("recorded", "claude-haiku-4-5", price={"input": 0.001, "output": 0.005})
    assert (prices.origin, prices.periods[0].tiers[0].input) == ("contract", 0.001)
    assert (prices.listed.input, prices.listed.output) == (1, 5)
