"""Running a job from the command line, in this process, on the instance that the UI shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.defs.resources import project_resource

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def assemble(contract: Contract, part: dg.Definitions) -> dg.Definitions:
    """A command makes only the part of the definitions that it needs, which keeps it quick."""
    resources = {"project": project_resource(contract, may_have_changed=False)}
    return dg.Definitions.merge(part, dg.Definitions(resources=resources, executor=dg.in_process_executor))


def launch(
    definitions: dg.Definitions,
    instance: dg.DagsterInstance,
    job: str,
    partition_key: str | None = None,
    config: Mapping[str, Mapping[str, Any]] | None = None,
    only: Sequence[str] | None = None,
) -> dg.ExecuteInProcessResult:
    """`config` is by asset name; `only` narrows the job to some of its assets. Errors are raised as they were."""
    try:
        return definitions.resolve_job_def(job).execute_in_process(
            run_config={
                "ops": {name: {"config": values} for name, values in (config or {}).items()},
                **_QUIET,
            },
            instance=instance,
            partition_key=partition_key,
            asset_selection=[dg.AssetKey(name) for name in only] if only else None,
        )
    except dg.Failure as failure:
        if isinstance(failure.__cause__, FlashEvalError):
            raise failure.__cause__ from None
        raise
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
