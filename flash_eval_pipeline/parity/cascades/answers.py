"""A cascade's answers and scores on the certifying part, in the rows that any other challenger has."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from flash_eval_pipeline.parity.cascades.tables import Route
from flash_eval_pipeline.parity.golden.samples import Sample
from flash_eval_pipeline.parity.tables import Output, Score


def cascade_answers(
    routes: Iterable[Route],
    first: Sequence[str],
    samples: Sequence[Sample],
    outputs: Sequence[Output],
    scores: Sequence[Score],
) -> list[tuple[Output, Score]]:
    """Where the baseline is asked, its stored answer stands for its reply."""
    stored = {sample.input_id: sample.haiku_output for sample in samples}
    cheap = {(pair[0].model, pair[0].input_id): pair for pair in zip(outputs, scores, strict=True)}
    answers = []
    for route in routes:
        key, input_id = route.cascade, route.input_id
        if route.answered_by is None:
            output, score = next(pair for model in first if (pair := cheap[model, input_id])[0].output is None)
        elif route.moved:
            output, score = cheap[route.answered_by, input_id]
        else:
            output = Output(input_id, key, 0, stored[input_id], stop="complete")
            score = _perfect(input_id, cheap[first[0], input_id][1].baseline_label)
        answers.append((replace(output, model=key, latency_ms=route.latency_ms), replace(score, model=key)))
    return answers


def _perfect(input_id: str, label: str | None) -> Score:
    return Score(
        input_id=input_id,
        model="",
        repeat=0,
        outcome="scored",
        reason=None,
        score=100.0,
        exact_score="1",
        flagged=False,
        tags=[],
        cleaned=False,
        baseline_label=label,
        answer_label=label,
        precision=None,
        recall=None,
        exact_f1=None,
        matched_baseline=[],
        matched_answer=[],
        missed=[],
        extra=[],
    )
