"""How a parity asset reaches the stages of its run, and what a run from the UI may pay for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import dagster as dg
from pydantic import Field

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.defs.lineage import observe_inputs
from flash_eval_pipeline.defs.partitions import partition_key, partition_of
from flash_eval_pipeline.defs.resources import Project, is_in_run
from flash_eval_pipeline.parity.spending import Permission
from flash_eval_pipeline.parity.stages import Stages
from flash_eval_pipeline.parity.tables import MODEL_OUTPUTS


class CallsConfig(dg.Config):
    """What this run may pay for."""

    backfill: bool = Field(False, description="Allow paid calls for a past date.")
    reuse: str | None = Field(None, description="Make no calls: score the answers of this date, as YYYY-MM-DD.")
    scheduled: bool = Field(False, description="Set by the schedule, whose runs may start after midnight.")


@dataclass
class ParityRun:
    """Gives all steps of a run that share a process the same stages."""

    project: Project
    stages: Stages | None

    @contextmanager
    def opened(self, context: dg.AssetExecutionContext) -> Iterator[Stages]:
        with self.project.opened() as contract:
            if self.stages is None:
                partition = partition_of(contract.output_dir, context.partition_key)
                self.stages = Stages(contract, partition, _permission(context, partition.run_date))
            self.stages.run_id = context.run.run_id
            yield self.stages


ParityParam = dg.ResourceParam[ParityRun]


def parity_resource(prepared: Sequence[Stages]) -> dg.ResourceDefinition:
    """`prepared` are the runs that a command has planned already."""
    by_key = {str(partition_key(each.partition.operation, each.partition.run_date)): each for each in prepared}

    @dg.resource(required_resource_keys={"project"}, description="The plan and the rows of one parity run.")
    def parity(context: dg.InitResourceContext) -> ParityRun:
        project = context.resources.project
        key = context.run.tags.get("dagster/partition", "") if context.run else ""
        # Inputs are observed here because a step notes their versions before its own code runs.
        if key and context.instance:
            with suppress(dg.Failure), project.opened() as contract:  # The step that meets the fault reports it.
                observe_inputs(contract, context.instance, [partition_of(contract.output_dir, key).operation])
        return ParityRun(project, by_key.get(key))

    return parity


def _permission(context: dg.AssetExecutionContext, run_date: date) -> Permission:
    """It is configured on `model_outputs`, but the run's first step already needs it."""
    steps: Any = context.run.run_config.get("ops", {})
    config = CallsConfig(**steps.get(MODEL_OUTPUTS.name, {}).get("config", {}))
    overnight = config.scheduled and run_date == clock.today() - timedelta(1)
    try:
        reuse = date.fromisoformat(config.reuse) if config.reuse else None
    except ValueError:
        raise FlashEvalError(f"`reuse`: '{config.reuse}' is not a date. Write it as YYYY-MM-DD.") from None
    return Permission(config.backfill or overnight, reuse, calls=is_in_run(context, MODEL_OUTPUTS.name))
