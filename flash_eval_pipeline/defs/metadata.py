"""How a stored table presents itself in the Dagster UI."""

from pathlib import Path
from typing import Any

import dagster as dg

from flash_eval_pipeline.storage.tables import Stored, Table, read_header


def described(table: Table[Any]) -> dict[str, Any]:
    """Arguments for `dg.asset`, from the table's row type."""
    columns = [
        dg.TableColumn(column.name, str(column.type), column.metadata[b"description"].decode())
        for column in table.schema
    ]
    return {
        "name": table.name,
        "description": table.description,
        "metadata": {"dagster/column_schema": dg.TableSchema(columns)},
        "kinds": {"parquet"},
    }


def stored_metadata(stored: Stored[Any], path: Path) -> dict[str, Any]:
    return {"dagster/partition_row_count": len(stored.rows), "path": dg.MetadataValue.path(path)}


def live_spec(table: Table[Any]) -> dg.AssetSpec:
    """For a table about live traffic, which is one file and has no partitions."""
    details = described(table)
    return dg.AssetSpec(details.pop("name"), group_name="live", **details)


def live_result(
    output: Path, table: Table[Any], rows: int, metadata: dict[str, Any], *checked: dg.AssetCheckResult
) -> dg.MaterializeResult[None]:
    path = table.path(output, {})
    return dg.MaterializeResult(
        asset_key=table.name,
        metadata=metadata | {"dagster/row_count": rows, "path": dg.MetadataValue.path(path)},
        data_version=dg.DataVersion(read_header(path).hash),
        check_results=checked,
    )


def rounded(figures: dict[str, Any]) -> dict[str, Any]:
    """Four significant digits. The figures stay numbers, so that the UI plots them."""
    return {name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in figures.items()}
