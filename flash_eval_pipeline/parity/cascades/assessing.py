"""From a run's stored answers and scores to its cascades' routes and findings, for the run and its audit alike."""

from flash_eval_pipeline.parity.cascades.bench import Bench
from flash_eval_pipeline.parity.cascades.routing import route_rows
from flash_eval_pipeline.parity.cascades.tables import CASCADE_POLICIES, PolicyRow, Route
from flash_eval_pipeline.parity.cascades.verdict import cascade_finding
from flash_eval_pipeline.parity.results import Results
from flash_eval_pipeline.parity.rules import Rules
from flash_eval_pipeline.parity.verdict.findings import Finding, workload


def benches(results: Results, rules: Rules) -> list[Bench]:
    partition, golden = results.partition, results.golden
    whole = workload(golden, results.outputs, results.scores, rules, results.prices, partition.run_date)
    return [Bench(partition.operation, key, golden, whole) for key in rules.cascades]


def with_policies(results: Results, rules: Rules) -> list[tuple[Bench, PolicyRow]]:
    return (
        list(zip(benches(results, rules), results.read(CASCADE_POLICIES).rows, strict=True)) if rules.cascades else []
    )


def cascade_routes(results: Results, rules: Rules) -> list[Route]:
    return [route for bench, row in with_policies(results, rules) for route in route_rows(bench, row.frozen)]


def cascade_findings(results: Results, rules: Rules) -> list[Finding]:
    return [cascade_finding(bench, row, results.routes(bench.key)) for bench, row in with_policies(results, rules)]
