"""The five parity assets, and the job that materializes them."""

from collections.abc import Callable, Sequence
from typing import Any

import dagster as dg

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.defs import parity_checks as checks
from flash_eval_pipeline.defs import parity_metadata as shown
from flash_eval_pipeline.defs.lineage import FEEDS, input_specs
from flash_eval_pipeline.defs.metadata import Materialized, described, stored_metadata
from flash_eval_pipeline.defs.parity_project import CallsConfig, ParityProject, guard_run_date
from flash_eval_pipeline.defs.partitions import parity_partitions
from flash_eval_pipeline.defs.resources import CALLS_POOL
from flash_eval_pipeline.parity.golden.samples import GOLDEN_SET
from flash_eval_pipeline.parity.records.documents import write_reports
from flash_eval_pipeline.parity.stages import Stages
from flash_eval_pipeline.parity.tables import (
    DECISION_RECORDS,
    MODEL_OUTPUTS,
    OPERATION_GATES,
    SAMPLE_SCORES,
    STAGES,
)
from flash_eval_pipeline.storage.tables import Stored, Table
from flash_eval_pipeline.workflows.tracing import trace_parity

PARITY_JOB = "parity"


class RecordConfig(dg.Config):
    """A command that writes several records has the run's reports refreshed by the last one only."""

    refresh_reports: bool = True


def parity_definitions(contract: Contract) -> dg.Definitions:
    partitions = parity_partitions(contract)

    def stage(table: Table[Any], pool: str | None = None) -> Callable[[Callable[..., Any]], dg.AssetsDefinition]:
        as_asset: Callable[[Callable[..., Any]], dg.AssetsDefinition] = dg.asset(
            **described(table),
            group_name="parity",
            partitions_def=partitions,
            deps=[earlier.name for earlier in STAGES[: STAGES.index(table)][-1:]] + FEEDS[table.name],
            check_specs=checks.check_specs(table.name, partitions),
            pool=pool,
        )
        return as_asset

    @stage(GOLDEN_SET)
    def golden_set(context: dg.AssetExecutionContext, parity: ParityProject) -> Materialized:
        with parity.stages(context) as stages:
            guard_run_date(context, stages)
            stored = stages.golden_set()
        return _result(stages, GOLDEN_SET, stored, shown.of_golden_set(stored), checks.check_samples(stored.rows))

    @stage(MODEL_OUTPUTS, CALLS_POOL)
    def model_outputs(context: dg.AssetExecutionContext, parity: ParityProject, config: CallsConfig) -> Materialized:
        with parity.stages(context) as stages:
            stored = stages.model_outputs(config.permission(stages.partition))
            checked = checks.check_outputs(stored.rows, stages.partition.read(GOLDEN_SET).rows)
        return _result(stages, MODEL_OUTPUTS, stored, shown.of_model_outputs(stored), checked)

    @stage(SAMPLE_SCORES)
    def sample_scores(context: dg.AssetExecutionContext, parity: ParityProject) -> Materialized:
        with parity.stages(context) as stages:
            stored = stages.sample_scores()
        return _result(stages, SAMPLE_SCORES, stored, shown.of_sample_scores(stored), checks.check_scores(stored.rows))

    @stage(OPERATION_GATES)
    def operation_gates(context: dg.AssetExecutionContext, parity: ParityProject) -> Materialized:
        with parity.stages(context) as stages:
            stored = stages.operation_gates()
        drift = checks.check_drift(stages.partition)
        checked = [*checks.check_gates(stored.rows), drift]
        return _result(stages, OPERATION_GATES, stored, shown.of_operation_gates(stored, drift), checked)

    @stage(DECISION_RECORDS)
    def decision_records(
        context: dg.AssetExecutionContext, parity: ParityProject, config: RecordConfig
    ) -> Materialized:
        with parity.stages(context) as stages:
            stored = stages.decision_records()
            if config.refresh_reports:
                write_reports(stages.partition.output, stages.partition.run_date)
            trace_parity(stages.contract, stages.partition)
        return _result(stages, DECISION_RECORDS, stored, shown.of_decision_records(stored, stages.partition))

    assets = [golden_set, model_outputs, sample_scores, operation_gates, decision_records]
    job = dg.define_asset_job(PARITY_JOB, assets, description="From the golden set to the decision record.")
    return dg.Definitions(
        assets=[*input_specs(contract), *assets], jobs=[job], resources={"parity": ParityProject.of(contract)}
    )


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
