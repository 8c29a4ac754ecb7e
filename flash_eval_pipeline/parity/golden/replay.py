"""What a reader should know about replaying a golden set's logged requests."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, cast

from flash_eval_pipeline.core.calls import split_stored_text
from flash_eval_pipeline.core.contract.models import Model, Settings
from flash_eval_pipeline.core.requests import Request
from flash_eval_pipeline.llm.formats.losses import loss_warnings, schema_warnings
from flash_eval_pipeline.llm.formats.selection import OF_NO_OPERATION
from flash_eval_pipeline.parity.golden.logged import ANSWERED_BY
from flash_eval_pipeline.parity.golden.samples import GoldenSet, Sample
from flash_eval_pipeline.parity.rules import Rules
from flash_eval_pipeline.reporting.formats import count

_Logged = Sequence[tuple[Sample, Request]]


def replay_warnings(golden: GoldenSet, rules: Rules) -> Iterator[str]:
    logged = [(sample, request) for sample in golden.samples if (request := sample.logged_request)]
    yield from _not_its_traffic(golden.manifest.left_out)
    yield from _conversations(golden.samples, logged)
    if any(model.replays for model in rules.models.values()):
        yield from _missing_tools(logged)
    yield from translation_warnings(golden, rules)


def translation_warnings(golden: GoldenSet, rules: Rules) -> Iterator[str]:
    replaying: dict[str, tuple[Model, Settings]] = {}
    prompted: dict[str, tuple[Model, Settings]] = {}
    for key, each in rules.models.items():
        if each.is_called:
            model = Model.model_construct(provider=cast(Any, each.provider), model=each.model, base_url=each.address)
            (replaying if each.replays else prompted)[key] = model, each.settings
    requests = [request for each in golden.samples if replaying and (request := each.logged_request)]
    yield from loss_warnings(requests, replaying)
    yield from schema_warnings(prompted)


def _not_its_traffic(left_out: dict[str, int]) -> Iterator[str]:
    others = [
        f"{rows:,} with {why}" for why, rows in left_out.items() if why.startswith((ANSWERED_BY, OF_NO_OPERATION))
    ]
    if others:
        yield f"Rows left out, and not counted as the baseline's traffic: {'; '.join(others[:10])}."


def _conversations(samples: Sequence[Sample], logged: _Logged) -> Iterator[str]:
    if any(sample.conversation_id for sample in samples):
        about, total = "", len({sample.conversation_id or (sample.input_id,) for sample in samples})
    else:
        about, total = "about ", len(samples) - _continued([request for _, request in logged])
    if total < len(samples):
        yield (
            f"The {len(samples):,} samples are turns of {about}{count(total, 'conversation')}"
            f"{', to judge by their messages' * bool(about)}. Turns of one conversation are not independent, "
            "so the intervals are narrower than they should be."
        )


def _continued(requests: Sequence[Request]) -> int:
    """How many are the start of another. A shared opening alone says nothing, since it may be worked examples."""
    spoken = ([turn for turn in request.turns if turn.role in ("user", "assistant")] for request in requests)
    chains = [list(accumulate(turns, lambda before, turn: hash((before, turn)), initial=0)) for turns in spoken]
    starts = {start for chain in chains for start in chain[1:-1]}
    return len({chain[-1] for chain in chains} & starts)


def _missing_tools(logged: _Logged) -> Iterator[str]:
    def lacks_tool(sample: Sample, request: Request) -> bool:
        return bool(split_stored_text(sample.haiku_output)[1]) and not request.tools

    if missing := sum(lacks_tool(*each) for each in logged):
        yield (
            f"In {count(missing, 'sample')} the stored answer calls a tool, but the logged request defines none, so "
            "no model can match it. Log the tools with each request."
        )
