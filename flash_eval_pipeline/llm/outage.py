"""Tells a model that is down from one that fails on some inputs."""

from flash_eval_pipeline.core.contract.models import Model
from flash_eval_pipeline.llm.faults import Fault, FaultKind


class OutageWatch:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._failed_calls = 0  # different calls, since the last answer

    def answered(self) -> None:
        self._failed_calls = 0

    def is_down(self, fault: Fault, attempt: int, back_offs: int) -> bool:
        """Take note of a failed attempt, and say whether the remaining calls should be given up."""
        self._failed_calls += attempt == 1
        attempts, concurrency = self._model.max_attempts, self._model.concurrency
        two_rounds_failed = self._failed_calls >= max(2 * concurrency, 16)
        match fault.kind:
            case FaultKind.FATAL:
                return True
            case FaultKind.UNREACHABLE:
                return back_offs >= max(attempts, 3)
            case FaultKind.BUSY:
                return back_offs >= max(2 * attempts, 6)
            case FaultKind.REJECTED:
                return two_rounds_failed
            case FaultKind.SILENT:
                return two_rounds_failed and attempt >= min(attempts, 2)
            case FaultKind.TRANSIENT:
                return self._failed_calls >= max(4 * concurrency, 64) and attempt >= attempts
