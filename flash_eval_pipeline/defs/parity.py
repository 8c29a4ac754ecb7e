"""The five parity assets, and the job that materializes them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Any

import dagster as dg

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.defs import parity_checks as checks
from flash_eval_pipeline.defs import parity_metadata as shown
from flash_eval_pipeline.defs.metadata import Materialized, described, stored_metadata
from flash_eval_pipeline.defs.partitions import parity_partitions, partition_of
from flash_eval_pipeline.defs.resources import Project
from flash_eval_pipeline.defs.tracing import trace_parity
from flash_eval_pipeline.parity.golden.samples import GOLDEN_SET
from flash_eval_pipeline.parity.records.documents import write_reports
from flash_eval_pipeline.parity.spending import Permission
from flash_eval_pipeline.parity.stages import Stages
from flash_eval_pipeline.parity.tables import (
    DECISION_RECORDS,
    MODEL_OUTPUTS,
    OPERATION_GATES,
    SAMPLE_SCORES,
    STAGES,
)
from flash_eval_pipeline.storage.tables import Stored, Table

PARITY_JOB = "parity"


class CallsConfig(dg.Config):
    """`backfill` allows paid calls for a past date; `reuse` names a date whose answers are taken instead."""

    backfill: bool = False
    reuse: str | None = None


class RecordConfig(dg.Config):
    """A command that writes several records has the run's reports refreshed by the last one only."""

    refresh_reports: bool = True


def parity_definitions(contract: Contract) -> dg.Definitions:
    partitions = parity_partitions(contract)

    def stage(table: Table[Any]) -> dict[str, Any]:
        return described(table) | {
            "group_name": "parity",
            "partitions_def": partitions,
            "deps": [earlier.name for earlier in STAGES[: STAGES.index(table)][-1:]],
            "check_specs": checks.check_specs(table.name, partitions),
        }

    @dg.asset(**stage(GOLDEN_SET))
    def golden_set(context: dg.AssetExecutionContext, project: Project) -> Materialized:
        with _stages(context, project) as stages:
            stored = stages.golden_set()
        return _result(stages, GOLDEN_SET, stored, shown.of_golden_set(stored), checks.check_samples(stored.rows))

    @dg.asset(**stage(MODEL_OUTPUTS))
    def model_outputs(
        context: dg.AssetExecutionContext, project: Project, config: CallsConfig
    ) -> Materialized:
        permission = Permission(config.backfill, date.fromisoformat(config.reuse) if config.reuse else None)
        with _stages(context, project) as stages:
            stored = stages.model_outputs(permission)
            checked = checks.check_outputs(stored.rows, stages.partition.read(GOLDEN_SET).rows)
        return _result(stages, MODEL_OUTPUTS, stored, shown.of_model_outputs(stored), checked)

    @dg.asset(**stage(SAMPLE_SCORES))
    def sample_scores(context: dg.AssetExecutionContext, project: Project) -> Materialized:
        with _stages(context, project) as stages:
            stored = stages.sample_scores()
        return _result(stages, SAMPLE_SCORES, stored, shown.of_sample_scores(stored), checks.check_scores(stored.rows))

    @dg.asset(**stage(OPERATION_GATES))
    def operation_gates(context: dg.AssetExecutionContext, project: Project) -> Materialized:
        with _stages(context, project) as stages:
            stored = stages.operation_gates()
        return _result(
            stages, OPERATION_GATES, stored, shown.of_operation_gates(stored), checks.check_gates(stored.rows)
        )

    @dg.asset(**stage(DECISION_RECORDS))
    def decision_records(
        context: dg.AssetExecutionContext, project: Project, config: RecordConfig
    ) -> Materialized:
        with _stages(context, project) as stages:
            stored = stages.decision_records()
            if config.refresh_reports:
                write_reports(stages.partition.output, stages.partition.run_date)
            trace_parity(stages.contract, stages.partition)
        return _result(stages, DECISION_RECORDS, stored, shown.of_decision_records(stored))

    assets = [golden_set, model_outputs, sample_scores, operation_gates, decision_records]
    job = dg.define_asset_job(PARITY_JOB, assets, description="From the golden set to the decision record.")
    return dg.Definitions(assets=assets, jobs=[job])


@contextmanager
def _stages(context: dg.AssetExecutionContext, project: Project) -> Iterator[Stages]:
    with project.opened() as contract:
        yield Stages(contract, partition_of(contract, context.partition_key), context.run.run_id)


def _result(
    stages: Stages,
    table: Table[Any],
    stored: Stored[Any],
    metadata: dict[str, Any],
    checked: Sequence[dg.AssetCheckResult] = (),
) -> Materialized:
    return dg.MaterializeResult(
        metadata=metadata | stored_metadata(stored, stages.partition.path(table)),
        data_version=dg.DataVersion(stored.rows[0].record_hash if table is DECISION_RECORDS else stored.hash),
        check_results=checked,
    )
