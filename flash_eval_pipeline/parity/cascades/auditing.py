"""The audit of a run's cascades. A policy is applied again, never fitted again, so any machine gets the same."""

from collections.abc import Iterator
from dataclasses import asdict

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.hashing import short
from flash_eval_pipeline.parity.audit.differences import differences
from flash_eval_pipeline.parity.cascades.assessing import cascade_routes, with_policies
from flash_eval_pipeline.parity.cascades.freezing import certified
from flash_eval_pipeline.parity.cascades.store import basis_of, frozen_before, read_policy
from flash_eval_pipeline.parity.cascades.tables import CASCADE_ROUTES
from flash_eval_pipeline.parity.lock_file import Lock
from flash_eval_pipeline.parity.results import Results


def route_differences(results: Results) -> Iterator[str]:
    stored, recomputed = results.read(CASCADE_ROUTES).rows, cascade_routes(results, results.rules)
    yield from differences("routes", len(stored), len(recomputed))
    for row, again in zip(stored, recomputed, strict=True):
        if row != again:
            yield from differences(f"{row.cascade}, sample {row.input_id}", asdict(row), asdict(again))


def policy_differences(contract: Contract, lock: Lock, results: Results) -> Iterator[str]:
    for bench, row in with_policies(results, results.rules):
        if (policy := row.frozen) is None:
            continue
        noted = [each for each in frozen_before(lock, bench.operation, bench.key) if each.request_hash == policy.hash]
        if not noted:
            yield f"{bench.key}: contract.lock has never held the policy {short(policy.hash)}"
        for each in noted:
            read_policy(contract, each)  # raises where the file beside the contract is another
        yield from differences(
            f"{bench.key}, basis", policy.basis, basis_of(bench.key, results.rules, bench.golden.hash)
        )
        if policy.certificate.answers_hash == bench.answers_hash(policy.ranker.models):
            held, _ = certified(bench, policy.ranker, policy.thresholds)
            yield from differences(f"{bench.key}, threshold", policy.threshold, held and held.threshold)
