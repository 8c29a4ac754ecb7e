"""Where live calls and feedback are written down. Nothing here fails the application's request."""

import logging
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, Any

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.interactions import Feedback, Interaction
from flash_eval_pipeline.storage.interactions.log import folder_of
from flash_eval_pipeline.storage.interactions.writing import TrafficWriter

if TYPE_CHECKING:
    from flash_eval_pipeline.llm.tracing.live import LiveTracer

logger = logging.getLogger("flash_eval")

_QUIET_S = 60


class Recorder:
    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self._traffic = TrafficWriter(contract.output_dir)
        self._lost = 0
        self._quiet_until = 0.0
        self._tracer: LiveTracer | None = None
        if contract.langfuse:
            from flash_eval_pipeline.llm.tracing import live

            self._tracer = live.tracer_for(contract)

    def call(self, interaction: Interaction) -> None:
        interaction = interaction if self._contract.log_text else interaction.without_text()
        is_erased = self._guarded(self._append_call, interaction) is False
        if self._tracer and not is_erased:
            self._guarded(self._tracer.add, interaction)

    def feedback(self, feedback: Feedback) -> None:
        feedback = feedback if self._contract.log_text else replace(feedback, user_reply=None)
        is_erased = self._guarded(self._traffic.add, feedback) is False
        if self._tracer and not is_erased:
            self._guarded(self._tracer.add, feedback)

    def flush(self) -> None:
        """Blocks until the logs are on disk and Langfuse has had its chance."""
        self._guarded(self._traffic.sync)
        if self._tracer:
            self._guarded(self._tracer.flush)

    def _append_call(self, interaction: Interaction) -> bool:
        try:
            return self._traffic.add(interaction)
        except (TypeError, ValueError, RecursionError):  # the caller's own values may have no JSON form
            context, preferences = (each and str(each) for each in (interaction.context, interaction.preferences))
            return self._traffic.add(replace(interaction, context=context, preferences=preferences))

    def _guarded(self, write: Callable[..., object], *entry: Any) -> object:
        try:
            return write(*entry)
        except Exception as error:
            self._lost += 1
            if monotonic() >= self._quiet_until:
                self._quiet_until = monotonic() + _QUIET_S
                cause = error if isinstance(error, OSError) else type(error).__name__  # which quotes no user's text
                logger.warning(
                    "Flash Eval cannot log to %s (%s). Calls go on, but the metrics will lack them: %d lost so far.",
                    *(folder_of(self._contract.output_dir), cause, self._lost),
                )
            return None
