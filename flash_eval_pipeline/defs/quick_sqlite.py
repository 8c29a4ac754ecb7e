"""Dagster's SQLite storage, with the same files but without its repeated set-up.

As shipped, it builds an engine for every query and loads all its migrations twice for every run, which is a third
of the time of a small run. Should a release rename what is overridden here, runs are merely slow again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import dagster as dg
import sqlalchemy
from alembic.script import ScriptDirectory
from dagster._core.storage.event_log import SqliteEventLogStorage

_BUSY_TIMEOUT_S = 30


class _StayingConnected(SqliteEventLogStorage):
    @cached_property
    def _engines(self) -> dict[str, sqlalchemy.Engine]:
        return {}

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        if shard not in self._engines:
            with super()._connect(shard) as first:  # creates the tables
                url = first.engine.url
            self._engines[shard] = sqlalchemy.create_engine(url, connect_args={"timeout": _BUSY_TIMEOUT_S})
        with self._engines[shard].begin() as connection:
            yield connection

    def dispose(self) -> None:
        for engine in self._engines.values():
            engine.dispose()
        super().dispose()


@cache
def _load_migrations_once() -> None:
    scripts: Any = ScriptDirectory
    scripts.from_config = cache(scripts.from_config)


def quick_instance(home: str) -> dg.DagsterInstance:
    _load_migrations_once()
    instance = dg.DagsterInstance.from_config(home)
    if type(instance.event_log_storage) is SqliteEventLogStorage:
        instance.event_log_storage.__class__ = _StayingConnected
    return instance
