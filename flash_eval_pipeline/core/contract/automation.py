"""The contract's keys for running unattended. None of them is locked."""

from typing import Literal

from pydantic import Field

from flash_eval_pipeline.core.contract.base import EnvName
from flash_eval_pipeline.core.record import Record


class AutomationKeys(Record):
    schedule: str = Field("0 6 * * 1", description="When to rerun, as cron in UTC. Off until switched on in the UI.")
    webhook_env: EnvName = Field("FLASH_EVAL_WEBHOOK_URL", description="The variable with the address for alerts.")
    executor: Literal["in_process", "celery"] = Field("in_process", description="For runs that Dagster launches.")
