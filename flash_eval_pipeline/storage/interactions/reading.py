"""Logged calls, joined with the feedback on them."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.interactions import Event, Interaction, in_order
from flash_eval_pipeline.storage.interactions.erasures import Erased
from flash_eval_pipeline.storage.interactions.log import calls_log, feedback_log


class Traffic:
    """One pass over the log. Feedback is held in memory; calls, which carry the text, are streamed."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self.unmatched_feedback = 0  # trace ids with feedback and no call; known once the pass is over

    def __iter__(self) -> Iterator[Interaction]:
        erased = Erased(self._output)
        events, replies = self._feedback()
        for interaction in calls_log(self._output).read():
            if later := events.pop(interaction.trace_id, None):
                interaction.events = in_order(interaction.events + later)
            if said := replies.pop(interaction.trace_id, None):
                texts = [interaction.user_reply, *(text for _, text in sorted(said))]
                interaction.user_reply = "\n".join(dict.fromkeys(filter(None, texts)))
            if not erased.covers(interaction):
                yield interaction
        self.unmatched_feedback = len(events.keys() - erased.trace_ids)

    def _feedback(self) -> tuple[dict[str, tuple[Event, ...]], dict[str, list[tuple[datetime, str]]]]:
        events: dict[str, tuple[Event, ...]] = {}
        replies = defaultdict(list)
        for feedback in feedback_log(self._output).read():
            events[feedback.trace_id] = in_order(events.get(feedback.trace_id, ()) + feedback.events)
            if feedback.user_reply:
                replies[feedback.trace_id].append((feedback.time, feedback.user_reply))
        return events, replies


def read_interactions(contract: Contract) -> Iterator[Interaction]:
    """Every interaction once, in no particular order, with its feedback and without erased users."""
    return iter(Traffic(contract.output_dir))
