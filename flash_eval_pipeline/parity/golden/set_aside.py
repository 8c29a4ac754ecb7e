"""The rows that `try` has used. A prompt may have been tuned on them, so no later golden set holds one."""

from collections.abc import Iterable
from datetime import datetime

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.record import Record
from flash_eval_pipeline.storage.audit_log import AuditLog


class SetAside(Record):
    operation: str
    at: datetime
    ids: list[str]


def ids_set_aside(contract: Contract, operation: str) -> set[str]:
    return {input_id for entry in _log(contract).read() if entry.operation == operation for input_id in entry.ids}


def set_aside(contract: Contract, operation: str, ids: Iterable[str]) -> None:
    if new := sorted(set(ids) - ids_set_aside(contract, operation)):
        _log(contract).append([SetAside(operation=operation, at=clock.now(), ids=new)])


def _log(contract: Contract) -> AuditLog[SetAside]:
    return AuditLog(contract.path("reviews/development_rows.jsonl"), SetAside)
