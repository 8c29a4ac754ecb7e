"""Auditing what people added to a record: it must still be in `reviews/`, as the record has it."""

from collections.abc import Iterator

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.parity.audit.differences import differences
from flash_eval_pipeline.parity.people.signoff import approvals_of, is_on_file, was_reviewed
from flash_eval_pipeline.parity.people.validation import LabelSet
from flash_eval_pipeline.parity.records.details import DecisionRecord


def review_differences(contract: Contract, record: DecisionRecord) -> Iterator[str]:
    """What was added since the record was written is no difference."""
    results, details, stored = record.results, record.details, record.details.validation
    partition = results.partition
    labels = LabelSet(contract, partition.operation, results.golden, results.rules.scoring)
    present = labels.validation()
    if present.labelled < stored.labelled:
        yield f"reviews/labels.jsonl has {present.labelled} of the {stored.labelled} labels that the record rests on"
    if stored.checked:
        yield from differences("reviews/labels.jsonl", stored, present, ignored=["note"])
    if stored.note and stored.note not in labels.notes():
        yield "the reviewer's note is not in reviews/notes.jsonl"
    if details.golden_reviewed and not was_reviewed(contract, results.golden.hash):
        yield "the review of the golden set is not in reviews/golden_sets.jsonl"
    for correction in details.corrections:
        if not is_on_file(contract, correction):
            yield f"the corrected tags of {correction.input_id} are not in reviews/corrections.jsonl"
    given = approvals_of(contract, partition.operation, partition.run_date)
    for approval in details.approvals:
        if approval not in given or approval.record_hash != details.record_hash:
            yield f"the approval by {approval.by} is not in reviews/approvals.jsonl for these results"
