"""How a parity asset reaches its stages, and what a run from the UI may pay for."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from typing import Any

import dagster as dg
from pydantic import Field

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.defs.lineage import observe_inputs
from flash_eval_pipeline.defs.partitions import partition_of
from flash_eval_pipeline.defs.resources import Project
from flash_eval_pipeline.parity.amendments import admit
from flash_eval_pipeline.parity.lock_file import read_lock
from flash_eval_pipeline.parity.setup import DrawOptions
from flash_eval_pipeline.parity.spending import Permission, check_calls
from flash_eval_pipeline.parity.stages import Stages
from flash_eval_pipeline.parity.tables import MODEL_OUTPUTS, Partition


class CallsConfig(dg.Config):
    """What this run may pay for."""

    backfill: bool = Field(False, description="Allow paid calls for a past date.")
    reuse: str | None = Field(None, description="Make no calls: score the answers of this date, as YYYY-MM-DD.")
    scheduled: bool = Field(False, description="Set by the schedule, whose runs may start after midnight.")

    def permission(self, partition: Partition) -> Permission:
        overnight = self.scheduled and partition.run_date == clock.today() - timedelta(1)
        try:
            return Permission(self.backfill or overnight, date.fromisoformat(self.reuse) if self.reuse else None)
        except ValueError:
            raise FlashEvalError(f"`reuse`: '{self.reuse}' is not a date. Write it as YYYY-MM-DD.") from None


class ParityProject(Project):
    """The project, for the parity assets."""

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        """Inputs are observed here because a step notes their versions before its own code runs."""
        key = context.run.tags.get("dagster/partition") if context.run else None
        if key and context.instance:
            with suppress(dg.Failure), self.opened() as contract:  # the step that meets the fault reports it
                observe_inputs(contract, context.instance, [partition_of(contract, key).operation])

    @contextmanager
    def stages(self, context: dg.AssetExecutionContext) -> Iterator[Stages]:
        with self.opened() as contract:
            yield Stages(contract, partition_of(contract, context.partition_key), context.run.run_id)


def guard_run_date(context: dg.AssetExecutionContext, stages: Stages) -> None:
    """A backfill whose calls will be refused must not first lock a golden set drawn for some past date."""
    contract, partition = stages.contract, stages.partition
    if partition.run_date > clock.today():  # Dagster offers tomorrow where that is the `start_date`
        raise FlashEvalError(f"{partition.run_date} is not a run date yet: today is {clock.today()} (UTC).")
    if partition.run_date < clock.today() and partition.operation not in read_lock(contract).operations:
        steps: Any = context.run.run_config.get("ops", {})
        given = steps.get(MODEL_OUTPUTS.name, {}).get("config", {})
        permission = CallsConfig(**given).permission(partition)
        admit(
            contract,
            [partition.operation],
            DrawOptions(partition.run_date),
            lambda setup: check_calls(contract, partition, setup.calls, permission),
        )
