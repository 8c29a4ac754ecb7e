"""Production rows from a SQL table or view, which is only ever read."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc

from flash_eval_pipeline.core.contract.sources import Sql
from flash_eval_pipeline.core.errors import FlashEvalError, suggest
from flash_eval_pipeline.core.filters import with_literals
from flash_eval_pipeline.storage.files import Row
from flash_eval_pipeline.storage.files.columns import require_columns
from flash_eval_pipeline.storage.files.row import Sheet
from flash_eval_pipeline.storage.sources import sql_query
from flash_eval_pipeline.storage.sources.extraction import NO_TIMESTAMP, Extraction, SourceRequest, extended_json

_FETCHED_ROWS = 200
_CONNECT_TIMEOUT_S = 4
_READ_ONLY = {
    "postgresql": "SET TRANSACTION READ ONLY",
    "mysql": "START TRANSACTION READ ONLY",
    "mariadb": "START TRANSACTION READ ONLY",
    "sqlite": "PRAGMA query_only = ON",
}


def read_sql(sql: Sql, folder: Path, request: SourceRequest) -> Extraction:
    skipped: Counter[str] = Counter()
    with _connect(sql, folder) as connection:
        table = _table(connection, sql)
        stored = request.as_stored(table.columns.keys().__contains__)
        for field in stored.needed:
            sql_query.column_of(table, field)
        clauses = sql_query.chosen(table, stored)
        if stored.window:
            undated = sa.select(sa.func.count()).select_from(table)
            undated = undated.where(*clauses, sql_query.value_at(table, stored.window.field).is_(None))
            skipped += {NO_TIMESTAMP: connection.execute(undated).scalar_one()}
            clauses.append(sql_query.within(table, stored.window))
    # Without their types, the columns come as the driver gives them, and are read like a file's cells.
    columns: list[sa.ColumnClause[Any]] = [sa.column(column.name) for column in table.columns]
    query = sa.select(*columns).select_from(table).where(*clauses)
    rows = request.calls(_rows(sql, folder, query))
    # The header has been checked. A path into a column, and a preset's fields, show only in the rows.
    rows = require_columns(rows, request.needed, sql.table)
    filter = extended_json(with_literals(request.source.filter))
    return request.extraction(rows, skipped, kind="sql", location=sql.table, filter=filter)


def _rows(sql: Sql, folder: Path, query: sa.Select[Any]) -> Iterator[Row]:
    cells = Sheet()
    with _connect(sql, folder) as connection:
        found = connection.execute(query, execution_options={"yield_per": _FETCHED_ROWS})
        names = list(found.keys())
        for number, values in enumerate(found, start=1):
            plain = (bytes(value) if isinstance(value, memoryview) else value for value in values)
            yield Row(dict(zip(names, plain, strict=True)), f"{sql.table} row {number}", cells)


def _table(connection: sa.Connection, sql: Sql) -> sa.Table:
    schema, _, name = sql.table.rpartition(".")
    try:
        with warnings.catch_warnings(action="ignore"):  # A column of an unknown type is read all the same.
            metadata, info = sa.MetaData(schema=schema or None), {"dialect": connection.dialect.name}
            return sa.Table(name, metadata, autoload_with=connection, resolve_fks=False, info=info)
    except exc.NoSuchTableError:
        inspector = sa.inspect(connection)
        names = [*inspector.get_table_names(schema or None), *inspector.get_view_names(schema or None)]
        remedy = suggest(name, sorted(names)) if names else "Check the database and the schema."
        raise FlashEvalError(f"The database in {sql.url_env} has no table '{sql.table}'. {remedy}") from None


@contextmanager
def _connect(sql: Sql, folder: Path) -> Iterator[sa.Connection]:
    with _connection(sql.url_env, folder) as connection:
        try:
            if statement := _READ_ONLY.get(connection.dialect.name):
                connection.exec_driver_sql(statement)
            yield connection
        except (exc.SQLAlchemyError, OverflowError) as error:
            reason = str(getattr(error, "orig", None) or error).strip().partition("\n")[0][:200]
            raise FlashEvalError(
                f"{sql.table} cannot be read: {reason}. Check `source.filter`, and that the user may select from it."
            ) from None


def _connection(variable: str, folder: Path) -> sa.Connection:
    """No driver's words are passed on here, since they quote parts of the URL."""
    if not (written := os.environ.get(variable, "").strip()):
        raise FlashEvalError(f"{variable} is not set. Set it to the database's URL, in the shell or in .env.")
    try:
        return sa.create_engine(_url(written, folder), poolclass=sa.NullPool).connect()
    except ImportError as error:
        install = "'flash-eval[postgres]'" if "psycopg" in str(error.name) else f"the package with `{error.name}`"
        raise FlashEvalError(f"The database in {variable} needs a driver. With pip, install {install}.") from None
    except exc.DBAPIError as error:
        said = str(error.orig).lower()
        if "password" in said or "authentication" in said or "access denied" in said:
            raise FlashEvalError(f"The database refused the credentials in {variable}. Check them.") from None
        raise FlashEvalError(
            f"Cannot open the database in {variable}. Check its host, port, name and user, and that it is running."
        ) from None
    except (exc.SQLAlchemyError, ValueError, TypeError):
        raise _bad_url(variable) from None


def _url(written: str, folder: Path) -> sa.URL:
    url = sa.make_url(written)
    if "@" in (url.host or ""):  # The rest of a password would be looked up as a host's name.
        raise ValueError
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg" if find_spec("psycopg") else "postgresql+psycopg2")
    if url.drivername.startswith("postgresql+psycopg") and "connect_timeout" not in url.query:
        url = url.update_query_dict({"connect_timeout": str(_CONNECT_TIMEOUT_S)})
    if url.get_backend_name() == "sqlite" and "uri" not in url.query:  # SQLite would create a file that is missing.
        url = url.set(database=(folder / (url.database or "")).absolute().as_uri(), query={"mode": "ro", "uri": "true"})
    return url


def _bad_url(variable: str) -> FlashEvalError:
    return FlashEvalError(
        f"{variable} is not a usable database URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "and percent-encode any @, : or / in the password."
    )
