"""Adding to the traffic log while users may be erased from it."""

from contextlib import suppress
from pathlib import Path

from flash_eval_pipeline.core.interactions import Feedback, Interaction
from flash_eval_pipeline.storage.interactions.erasures import Erased, erasure_ledger
from flash_eval_pipeline.storage.interactions.log import calls_log, feedback_log, trace_id_in


class TrafficWriter:
    """It keeps out a call that was in flight when its user was erased, and any feedback on an erased call."""

    def __init__(self, output: Path) -> None:
        self._output, self._erasures = output, erasure_ledger(output).path
        self._calls, self._feedback = calls_log(output), feedback_log(output)
        self._known: tuple[int, Erased] | None = None

    def add(self, entry: Interaction | Feedback) -> bool:
        """Whether the entry was kept."""
        if self._erased().refuses(entry):
            return False
        if isinstance(entry, Interaction):
            self._calls.append(entry)
        else:
            self._feedback.append(entry)
        # An erasure that began between the look and the write may have passed this file already.
        if self._erased().refuses(entry):
            for log in (self._calls, self._feedback):
                log.erase(lambda line: trace_id_in(line) == entry.trace_id)
            return False
        return True

    def sync(self) -> None:
        self._calls.sync()
        self._feedback.sync()

    def _erased(self) -> Erased:
        size = 0
        with suppress(FileNotFoundError):
            size = self._erasures.stat().st_size
        if not self._known or self._known[0] != size:
            self._known = size, Erased(self._output)
        return self._known[1]
