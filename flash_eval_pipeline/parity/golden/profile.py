"""What a person should know about a golden set before trusting it."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_low
from typing import Any

from flash_eval_pipeline.core.contract.sources import Source
from flash_eval_pipeline.core.errors import FlashEvalError, Unreadable
from flash_eval_pipeline.parity.golden.coverage import coverage_warnings
from flash_eval_pipeline.parity.golden.leaks import leak_warnings
from flash_eval_pipeline.parity.golden.replay import replay_warnings
from flash_eval_pipeline.parity.golden.samples import GoldenSet, Sample
from flash_eval_pipeline.parity.rules import Rules
from flash_eval_pipeline.parity.verdict.warnings import same_model
from flash_eval_pipeline.reporting.formats import excerpt
from flash_eval_pipeline.scorers.readers import Reading
from flash_eval_pipeline.scorers.scorer import Scorer


def stored_reading(sample: Sample, scorer: Scorer) -> Reading:
    try:
        return scorer.read_stored(sample.haiku_output, sample.logged_request)
    except Unreadable as reason:
        raise FlashEvalError(
            f"The stored answer of the frozen sample '{sample.input_id}' is unreadable by the current rules "
            f"({reason}). Put the rules back, or draw a new set with `flash-eval lock --amend REASON --redraw`."
        ) from None


def describe(golden: GoldenSet) -> dict[str, Any]:
    lengths = [len(sample.input_text) for sample in golden.samples]
    # An answer that dominates may be the application's fallback, not the model's.
    commonest = Counter(sample.haiku_output for sample in golden.samples).most_common(5)
    return {
        "hash": golden.hash,
        "samples": len(lengths),
        **golden.manifest.model_dump(mode="json", exclude={"source"}),
        "text_length": {"min": min(lengths), "median": median_low(lengths), "max": max(lengths)},
        "commonest_answers": [(excerpt(answer, 60), times) for answer, times in commonest],
    }


def review_golden_set(operation: str, golden: GoldenSet, rules: Rules, is_golden: bool = True) -> list[str]:
    """Warnings about the reference itself. Raises where scoring against it would be meaningless."""
    samples, scorer = golden.samples, Scorer(rules.scoring)
    return [
        *leak_warnings(samples, rules, is_golden),
        *coverage_warnings(golden),
        *(_short_of_rows(golden, rules) if is_golden else ()),
        *replay_warnings(golden, rules),
        *_unmapped_cache(golden),
        *scorer.review(operation, (stored_reading(sample, scorer) for sample in samples)),
        *_other_authors(samples, rules),
        *_sparse(golden, rules),
    ]


def _short_of_rows(golden: GoldenSet, rules: Rules) -> list[str]:
    size = rules.source.get("sample_size", Source().sample_size)
    wanted, used = rules.gates.min_samples if size == "all" else size, golden.manifest.set_aside
    warning = (
        f"The golden set is short of samples, since `try` had used {used:,} of its source's rows. "
        "Add new rows, and draw it again with `flash-eval lock --amend REASON --redraw`."
    )
    return [warning] if used and len(golden.samples) < wanted else []


def _unmapped_cache(golden: GoldenSet) -> list[str]:
    field = golden.manifest.unmapped_cache_field
    warning = (
        f"The source has cache counts ({field}) beside the mapped `input_tokens`, which alone give the baseline a "
        "wrong cost. Map the whole usage object as `source.fields.usage`."
    )
    return [warning] if field else []


def _sparse(golden: GoldenSet, rules: Rules) -> list[str]:
    query, days = golden.manifest.query, [sample.timestamp.date() for sample in golden.samples if sample.timestamp]
    if rules.daily_volume or not (days and query.window_start and query.window_end):
        return []
    covered, window = (max(days) - min(days)).days + 1, (query.window_end - query.window_start).days
    warning = f"The samples span {covered} of the window's {window} days, so the daily volume may be too low."
    return [f"{warning} Set `daily_volume`."] if 2 * covered < window else []


def _other_authors(samples: Sequence[Sample], rules: Rules) -> list[str]:
    authors = Counter(sample.stored_model for sample in samples if sample.stored_model)
    if not authors:
        return []
    entry = rules.models.get(rules.baseline)
    expected = (entry and entry.model) or authors.most_common(1)[0][0]
    others = {name: n for name, n in authors.items() if name != rules.baseline and not same_model(expected, name)}
    named = ", ".join(f"{count:,} by {name}" for name, count in sorted(others.items()))
    return [f"Not every stored answer was written by {expected}: {named}."] if others else []
