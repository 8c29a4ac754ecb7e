"""Telling dead runs from live ones. Dagster cannot: a killed run stays "started", and holds its pool for ever.

A process at work on a run holds a lock, and keeps a marker for as long. A marker whose lock is free was left by
a process that died.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout


@contextmanager
def working_on(output: Path, run_id: str) -> Iterator[None]:
    marker = output / ".running" / f"{run_id}.{uuid.uuid4().hex}.run"
    marker.parent.mkdir(parents=True, exist_ok=True)
    with _lock_of(marker):
        marker.touch()
        try:
            yield
        finally:
            _remove(marker)


def fail_dead_runs(output: Path, instance: dg.DagsterInstance) -> None:
    for marker in (output / ".running").glob("*.run"):
        with suppress(Timeout), _lock_of(marker).acquire(blocking=False):
            if marker.exists() and (run := instance.get_run_by_id(marker.name.partition(".")[0])):
                if not run.is_finished:
                    instance.report_run_failed(run, "Its process died. Run it again: no stored call is repeated.")
                instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)
            _remove(marker)


def _lock_of(marker: Path) -> FileLock:
    return FileLock(marker.with_suffix(".lock"))


def _remove(marker: Path) -> None:
    marker.unlink(missing_ok=True)
    with suppress(OSError):  # Windows keeps a file that is open
        marker.with_suffix(".lock").unlink()
