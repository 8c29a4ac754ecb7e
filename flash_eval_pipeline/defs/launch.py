"""Running a job from the command line, in this process, on the instance that the UI shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from flash_eval_pipeline.core.errors import FlashEvalError

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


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
