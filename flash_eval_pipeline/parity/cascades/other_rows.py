"""Source rows outside the golden set. Their stored answers cost nothing, and teach a policy what the baseline says."""

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.contract.sources import Source
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.parity.cascades.sizing import kinship
from flash_eval_pipeline.parity.golden.extract import extract
from flash_eval_pipeline.parity.golden.samples import GoldenSet, Sample
from flash_eval_pipeline.parity.rules import Rules
from flash_eval_pipeline.parity.setup import source_change


def other_rows(contract: Contract, operation: str, rules: Rules, golden: GoldenSet, most: int) -> list[Sample]:
    """None shares an id, a text or a conversation with a golden sample. A fit can do without them."""
    manifest, size = golden.manifest, len(golden.samples)
    if most <= 0 or manifest.source_rows - (manifest.uncovered_rows or 0) <= size or source_change(contract, manifest):
        return []
    source = contract.operation(operation).source.overlaid(Source(sample_size=size + most))
    if manifest.query.file_hash:
        source = source.overlaid(Source(path=manifest.query.location))
    try:
        drawn = extract(contract, operation, source, rules, manifest.fields, manifest.frozen_at.date())
    except FlashEvalError:
        return []
    taken = {tie for sample in golden.samples for tie in _ties(sample)}
    unrelated = [sample for sample in drawn.samples if taken.isdisjoint(_ties(sample))]
    return sorted(unrelated, key=lambda sample: kinship(sample).wording)[:most]


def _ties(sample: Sample) -> set[tuple[str, str]]:
    conversation = {("conversation", sample.conversation_id)} if sample.conversation_id else set()
    return {("id", sample.input_id), ("text", kinship(sample).wording), *conversation}
