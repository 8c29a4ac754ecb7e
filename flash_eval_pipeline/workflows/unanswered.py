"""When unanswered calls make a run a failed one, although its results are written."""

from collections import Counter
from collections.abc import Sequence

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.replies import ModelReply

_TOLERATED_SHARE = 0.05


class CallsUnanswered(FlashEvalError):
    """It fails the Dagster run, so that someone is alerted. A command goes on to show the results."""


def require_answers(calls: Sequence[ModelReply], *, is_needed: bool) -> None:
    """A few calls may go unanswered, unless a result waits for them. More mean an outage, a bad key or no budget."""
    asked, missed = Counter(call.model for call in calls), [call for call in calls if call.output is None]
    faults = [
        f"{model}: {count:,} of {asked[model]:,} calls went unanswered. "
        + str(Counter(call.error for call in missed if call.model == model).most_common(1)[0][0])
        for model, count in Counter(call.model for call in missed).items()
        if is_needed or count > _TOLERATED_SHARE * asked[model]
    ]
    if faults:
        raise CallsUnanswered("\n".join([*faults, "The results so far are written. Run it again to make the rest."]))
