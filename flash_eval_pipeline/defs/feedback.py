"""The product metrics as assets."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.defs.metadata import described, rounded
from flash_eval_pipeline.defs.resources import ProjectParam
from flash_eval_pipeline.feedback.tables import EXPERIMENT_EFFECTS, PRODUCT_METRICS
from flash_eval_pipeline.storage.tables import Table, read_header
from flash_eval_pipeline.workflows.tracing import trace_traffic

METRICS_JOB = "live_metrics"


def feedback_definitions(contract: Contract) -> dg.Definitions:
    check = dg.AssetCheckSpec("split_matches_weights", asset=EXPERIMENT_EFFECTS.name)

    @dg.multi_asset(specs=[_spec(PRODUCT_METRICS), _spec(EXPERIMENT_EFFECTS)], check_specs=[check])
    def measure_traffic(project: ProjectParam) -> Iterator[dg.MaterializeResult[None]]:
        from flash_eval_pipeline.feedback.effects import SPLIT_ALARM
        from flash_eval_pipeline.feedback.measuring import measure
        from flash_eval_pipeline.feedback.metrics import METRICS

        with project.opened() as current:
            measured, facts = measure(current)
            measured.store(current.output_dir)
            trace_traffic(current, facts.frame.loc[facts.frame["repeated"], "trace_id"])
        overall = {name: getattr(measured.metrics[0], name) for name in ("interactions", "users", *METRICS)}
        yield _result(
            current, PRODUCT_METRICS, len(measured.metrics), rounded(overall) | {"warnings": measured.warnings}
        )
        skewed = {
            row.experiment_id for row in measured.effects if row.split_p is not None and row.split_p < SPLIT_ALARM
        }
        checked = dg.AssetCheckResult(
            passed=not skewed, severity=dg.AssetCheckSeverity.WARN, metadata={"experiments": sorted(skewed)}
        )
        yield _result(current, EXPERIMENT_EFFECTS, len(measured.effects), {}, checked)

    job = dg.define_asset_job(METRICS_JOB, [measure_traffic], description="Product metrics from the traffic log.")
    return dg.Definitions(assets=[measure_traffic], jobs=[job])


def _spec(table: Table[Any]) -> dg.AssetSpec:
    details = described(table)
    return dg.AssetSpec(details.pop("name"), group_name="live", **details)


def _result(
    contract: Contract, table: Table[Any], rows: int, metadata: dict[str, Any], *checked: dg.AssetCheckResult
) -> dg.MaterializeResult[None]:
    path = table.path(contract.output_dir, {})
    return dg.MaterializeResult(
        asset_key=table.name,
        metadata=metadata | {"dagster/row_count": rows, "path": dg.MetadataValue.path(path)},
        data_version=dg.DataVersion(read_header(path).hash),
        check_results=checked,
    )
