"""What the baseline costs and takes on each single sample, since a cascade spares it only some."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import fsum
from statistics import fmean
from typing import Self

from flash_eval_pipeline.core.calls import Usage
from flash_eval_pipeline.parity.cascades.bench import Bench
from flash_eval_pipeline.parity.golden.samples import Sample
from flash_eval_pipeline.parity.outputs import call_cost


@dataclass(frozen=True)
class BaselineCalls:
    """By sample. The first three only weigh the samples against each other."""

    cost: dict[str, float]
    input_tokens: dict[str, float]
    output_tokens: dict[str, float]
    latency_ms: dict[str, float | None]

    @classmethod
    def of(cls, bench: Bench, samples: Sequence[Sample]) -> Self:
        """From the same place as the baseline's column of the record."""
        price = bench.whole.prices.get(bench.whole.rules.baseline)
        usages = {name: each if each and each.prompt_tokens else None for name, each in _usages(bench, samples).items()}
        return cls(
            _filled({name: call_cost(usage, price) for name, usage in usages.items()}),
            _filled({name: usage.prompt_tokens if usage else None for name, usage in usages.items()}),
            _filled({name: usage.output_tokens if usage else None for name, usage in usages.items()}),
            _latencies(bench, samples),
        )


def share_of(weights: Mapping[str, float], part: Collection[str], among: Collection[str]) -> float:
    total = fsum(weights[name] for name in among)
    return fsum(weights[name] for name in part) / total if total else len(part) / max(len(among), 1)


def _usages(bench: Bench, samples: Sequence[Sample]) -> dict[str, Usage | None]:
    rules = bench.whole.rules
    cost = bench.whole.measures[rules.baseline].cost
    if cost.origin == "calls":
        return {each.input_id: bench.outputs[rules.baseline, each.input_id].usage for each in samples}
    if cost.origin != "contract":
        return {each.input_id: each.usage for each in samples}
    # The easy calls are often the short ones, so declared means are spread by size, not evenly.
    counted = {each.input_id: bench.outputs[bench.first[0], each.input_id].usage for each in samples}
    prompts = _filled({name: (usage and usage.prompt_tokens) or None for name, usage in counted.items()})
    per_prompt_token = (cost.mean_input_tokens or 0) / fmean(prompts.values())
    per_character = (cost.mean_output_tokens or 0) / fmean(len(each.haiku_output) for each in samples)
    return {
        each.input_id: Usage(
            round(per_prompt_token * prompts[each.input_id]), round(per_character * len(each.haiku_output))
        )
        for each in samples
    }


def _latencies(bench: Bench, samples: Sequence[Sample]) -> dict[str, float | None]:
    """A call whose own time is unknown is taken to be slow."""
    baseline = bench.whole.rules.baseline
    latency = bench.whole.measures[baseline].timing.shown
    times: dict[str, float | None] = {}
    for sample in samples:
        own = bench.outputs[baseline, sample.input_id].latency_ms if latency.origin == "calls" else sample.latency_ms
        times[sample.input_id] = own or latency.p95_ms
    return times


def _filled(values: Mapping[str, float | None]) -> dict[str, float]:
    known = [value for value in values.values() if value is not None]
    mean = fmean(known) if known else 1.0
    return {name: mean if value is None else value for name, value in values.items()}
