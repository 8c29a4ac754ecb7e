"""Samples from a log of requests and responses."""

from dataclasses import asdict
from typing import Any

from flash_eval_pipeline.core.contract.sources import FieldMap
from flash_eval_pipeline.llm.formats.rows import logged_call
from flash_eval_pipeline.llm.formats.stored import dump_request
from flash_eval_pipeline.llm.formats.transcript import input_text
from flash_eval_pipeline.parity.rules import Rules
from flash_eval_pipeline.parity.verdict.warnings import same_model
from flash_eval_pipeline.storage.files import Row

ANSWERED_BY = "the answer of "  # and another model's name. Such rows are not the baseline's traffic.


def logged_columns(row: Row, names: FieldMap) -> dict[str, Any] | str:
    """What the request and the response give of a sample, by its columns' names, or why the row is left out."""
    call = logged_call(row, names)
    if call.problem or not call.response:
        return str(call.problem)
    columns: dict[str, Any] = {"haiku_output": call.response.output, "stored_model": call.model}
    if usage := call.usage:
        columns |= {name: count for name, count in asdict(usage).items() if count or "cache" not in name}
    if call.request:
        own_text = row.text(names.text) if names.text != FieldMap().text else None
        columns |= {"request": dump_request(call.request), "input_text": own_text or input_text(call.request)}
    return columns


def is_baseline(rules: Rules, served: str) -> bool:
    entry = rules.models.get(rules.baseline)
    return same_model((entry and entry.model) or rules.baseline, served) or served == rules.baseline
