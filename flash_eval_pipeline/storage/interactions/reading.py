"""Logged calls, joined with the feedback on them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain
from pathlib import Path

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.interactions import Event, Feedback, Interaction, in_order
from flash_eval_pipeline.storage.interactions.erasures import Erased
from flash_eval_pipeline.storage.interactions.log import EventLog, calls_log, feedback_log, identity_in


class Traffic:
    """One pass over the log. Feedback is held in memory; calls, which carry the text, are streamed."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self.unmatched_feedback = 0  # trace ids with feedback and no call; known once the pass is over

    def __iter__(self) -> Iterator[Interaction]:
        erased = Erased(self._output)
        calls = calls_log(self._output)
        copied: dict[int, bool] = {}  # The calls that are logged twice, and whether each has been given yet.
        events, replies = _gathered(chain(feedback_log(self._output).read(), _second_copies(calls, copied)))
        for line, read in calls.lines():
            if copied and (identity := identity_in(line)) in copied:
                if copied[identity]:
                    continue
                copied[identity] = True
            interaction = read()
            if later := events.pop(interaction.trace_id, None):
                interaction.events = in_order(interaction.events + later)
            if said := replies.pop(interaction.trace_id, None):
                texts = [interaction.user_reply, *(text for _, text in sorted(said))]
                interaction.user_reply = "\n".join(dict.fromkeys(filter(None, texts)))
            if not erased.covers(interaction):
                yield interaction
        self.unmatched_feedback = len(events.keys() - erased.trace_ids)


def _second_copies(calls: EventLog[Interaction], copied: dict[int, bool]) -> Iterator[Interaction]:
    """Logs that were copied together may hold a call twice. What a later copy knows counts as feedback."""
    seen = set()
    for line, read in calls.lines():
        if (identity := identity_in(line)) in seen:
            copied[identity] = False
            yield read()
        seen.add(identity)


def _gathered(
    reports: Iterable[Feedback | Interaction],
) -> tuple[dict[str, tuple[Event, ...]], dict[str, list[tuple[datetime, str]]]]:
    events: dict[str, tuple[Event, ...]] = {}
    replies = defaultdict(list)
    for report in reports:
        events[report.trace_id] = in_order(events.get(report.trace_id, ()) + report.events)
        if report.user_reply:
            replies[report.trace_id].append((report.time, report.user_reply))
    return events, replies


def read_interactions(contract: Contract) -> Iterator[Interaction]:
    """Every interaction once, in no particular order, with its feedback and without erased users."""
    return iter(Traffic(contract.output_dir))
