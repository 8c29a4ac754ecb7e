"""A policy applied to the golden set."""

from flash_eval_pipeline.parity.cascades.baseline import BaselineCalls
from flash_eval_pipeline.parity.cascades.bench import Bench
from flash_eval_pipeline.parity.cascades.tables import Route
from flash_eval_pipeline.scorers.cascade.policy import Policy


def route_rows(bench: Bench, policy: Policy | None) -> list[Route]:
    """Without a policy, nothing is moved."""
    models, baseline = policy.ranker.models if policy else bench.first, bench.whole.rules.baseline
    scores = bench.policy_scores(policy.ranker, bench.golden.samples) if policy else {}
    baseline_ms, routes = BaselineCalls.of(bench, bench.golden.samples).latency_ms, []
    for input_id in (sample.input_id for sample in bench.golden.samples):
        moved, answered = bool(policy and policy.keeps(scores[input_id])), not bench.is_unanswered(models, input_id)
        cheap_ms = [bench.outputs[key, input_id].latency_ms or 0 for key in models]
        then_ms = 0 if moved else baseline_ms[input_id]
        routes.append(
            Route(
                input_id=input_id,
                cascade=bench.key,
                certifying=input_id in bench.parts.certifying,
                policy_score=scores.get(input_id),
                moved=moved,
                answered_by=(models[0] if moved else baseline) if answered else None,
                flagged=(moved and bench.scores[models[0], input_id].flagged) if answered else None,
                latency_ms=max(cheap_ms) + then_ms if all(cheap_ms) and then_ms is not None else None,
            )
        )
    return routes
