"""The Dagster instance that the command line and the UI share."""

import os
from pathlib import Path

import dagster as dg

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.defs.liveness import fail_dead_runs
from flash_eval_pipeline.defs.quick_sqlite import quick_instance
from flash_eval_pipeline.storage.atomic import exclusive, write_text

_SETTINGS = """\
# Written once by Flash Eval; yours to change.
telemetry:
  enabled: false
nux:
  enabled: false
# Capturing output starts two processes a step, and would hide the progress display.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
# A model's limits are kept within one run, so runs that call models wait their turn.
concurrency:
  pools:
    granularity: run
    default_limit: 1
# Fails a run that never got to start, which would otherwise keep its turn.
run_monitoring:
  enabled: true
  start_timeout_seconds: 600
"""


def dagster_home(contract: Contract) -> Path:
    """DAGSTER_HOME where that is set, else a folder beside the results."""
    if configured := os.environ.get("DAGSTER_HOME"):
        return Path(configured).expanduser().absolute()
    home = contract.output_dir / "dagster"
    if not (home / "dagster.yaml").exists():
        write_text(home / "dagster.yaml", _SETTINGS)
    return home


def open_instance(contract: Contract) -> dg.DagsterInstance:
    home = dagster_home(contract)
    # Two processes that create the same SQLite tables at once trip over each other.
    with exclusive(home, "instance"):
        instance = quick_instance(str(home))
        instance.get_runs_count()
        instance.get_asset_keys(limit=1)
    fail_dead_runs(contract.output_dir, instance)
    return instance
