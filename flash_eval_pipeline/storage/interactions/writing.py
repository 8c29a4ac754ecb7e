"""Adding to the traffic log while users may be erased from it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from flash_eval_pipeline.core.interactions import Feedback, Interaction, ShadowPair
from flash_eval_pipeline.storage.interactions.erasures import Erased, erasure_ledger
from flash_eval_pipeline.storage.interactions.log import EventLog, calls_log, feedback_log, shadow_log, trace_id_in


class TrafficWriter:
    """It keeps out a call that was in flight when its user was erased, and any feedback on an erased call."""

    def __init__(self, output: Path) -> None:
        self._output, self._erasures = output, erasure_ledger(output).path
        self._logs: dict[type, EventLog[Any]] = {
            Interaction: calls_log(output),
            Feedback: feedback_log(output),
            ShadowPair: shadow_log(output),
        }
        self._known: tuple[int, Erased] | None = None

    def add(self, entry: Interaction | Feedback | ShadowPair) -> bool:
        """Whether the entry was kept."""
        if self._erased().refuses(entry):
            return False
        self._logs[type(entry)].append(entry)
        # An erasure that began between the look and the write may have passed this file already.
        if self._erased().refuses(entry):
            for log in self._logs.values():
                log.erase(lambda line: trace_id_in(line) == entry.trace_id)
            return False
        return True

    def sync(self) -> None:
        for log in self._logs.values():
            log.sync()

    def _erased(self) -> Erased:
        size = 0
        with suppress(FileNotFoundError):
            size = self._erasures.stat().st_size
        if not self._known or self._known[0] != size:
            self._known = size, Erased(self._output)
        return self._known[1]
