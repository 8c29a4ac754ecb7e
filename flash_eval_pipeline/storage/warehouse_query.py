"""SQL over the stored results as they are now, and over the marts as they were last built."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.storage.tables import Published
from flash_eval_pipeline.storage.warehouse import (
    PAID_CALLS,
    connect,
    literal,
    naming_damage,
    quoted,
    refuse_newer,
    select_paid_calls,
    select_stored,
    stored_files,
    warehouse_path,
)


@dataclass(frozen=True)
class QueryResult:
    columns: list[str]
    rows: list[tuple[Any, ...]]
    marts_built_at: datetime | None  # set if the query names a mart, which may be behind the results


def run_query(output: Path, tables: Sequence[Published], sql: str) -> QueryResult:
    words, named_files = set(re.findall(r"\w+", sql.lower())), []
    with TemporaryDirectory() as spill, connect() as connection:
        connection.execute(f"set temp_directory = {literal(spill)}")
        sql = _one_select(connection, sql)
        for published in tables:
            name, files = published.table.name, stored_files(output, published)
            with naming_damage(files):
                connection.execute(f"create view {quoted(name)} as {select_stored(connection, published, files)}")
                if name in words:
                    refuse_newer(connection, files)
                    named_files += files
        connection.execute(f"create view {PAID_CALLS} as {select_paid_calls(output)}")
        marts, why_no_marts = _offer_marts(connection, warehouse_path(output))
        with naming_damage(named_files):
            try:
                # A relation, since it gives columns of the same name different ones, and JSON needs that.
                relation = connection.sql(sql).select("*")
                columns, rows = relation.columns, connection.execute(sql).fetchall()
            except duckdb.CatalogException as error:
                raise FlashEvalError(
                    f"{str(error).splitlines()[0]} `show tables` lists the tables. {why_no_marts}".strip()
                ) from None
    built_at = datetime.fromtimestamp(warehouse_path(output).stat().st_mtime, UTC) if marts & words else None
    return QueryResult(columns, rows, built_at)


def _one_select(connection: duckdb.DuckDBPyConnection, sql: str) -> str:
    with naming_damage([]):
        kinds = [statement.type for statement in connection.extract_statements(sql)]
    if kinds == [duckdb.StatementType.MULTI]:  # it has a PIVOT; only one that reads is valid in brackets
        return f"from ({sql.strip().rstrip(';')}\n)"
    if kinds != [duckdb.StatementType.SELECT]:
        raise FlashEvalError("`query` only reads. Give it one SELECT, SHOW, DESCRIBE or SUMMARIZE statement.")
    return sql


def _offer_marts(connection: duckdb.DuckDBPyConnection, warehouse: Path) -> tuple[set[str], str]:
    """The names of the tables that only the warehouse has, or why there are none."""
    if not warehouse.exists():
        return set(), "The marts are among them once `flash-eval reports` has built them."
    try:
        connection.execute(f"attach {literal(str(warehouse))} as warehouse (read_only)")
    except duckdb.Error:
        return set(), f"The marts are not: {warehouse.name} is open for writing, or damaged. Run `flash-eval reports`."
    only_there = connection.execute(
        "select table_name from information_schema.tables group by all having bool_and(table_catalog = 'warehouse')"
    )
    marts = {name for (name,) in only_there.fetchall()}
    for name in marts:
        connection.execute(f"create view {quoted(name)} as from warehouse.{quoted(name)}")
    return marts, ""
