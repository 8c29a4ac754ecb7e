"""Production rows from a file."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.filters import Cell, Getter, compile_filter, filter_fields, with_literals
from flash_eval_pipeline.storage.files import Row, file_hash, read_rows
from flash_eval_pipeline.storage.files.columns import require_columns
from flash_eval_pipeline.storage.sources.extraction import Extraction, SourceRequest, extended_json


def read_file(path: Path, project: Path, request: SourceRequest) -> Extraction:
    location = path.relative_to(project).as_posix() if path.is_relative_to(project) else path.name
    rows = read_rows(path, columns=request.needed)
    return filtered(rows, request, path.name, kind="file", location=location, file_hash=file_hash(path))


def filtered(rows: Iterator[Row], request: SourceRequest, place: str, **query: Any) -> Extraction:
    """For any source that cannot apply the filter itself."""
    if filter := request.source.filter:
        rows = _matching(rows, compile_filter(filter), sorted(filter_fields(filter)), place)
    return request.extraction(rows, filter=extended_json(with_literals(filter)), **query)


def _matching(
    rows: Iterable[Row], matches: Callable[[Getter], bool], unseen: list[str], file_name: str
) -> Iterator[Row]:
    row, matched = None, False
    for row in rows:
        if unseen:
            unseen = [field for field in unseen if not row.has(field)]
        try:
            wanted = matches(partial(_value, row))
        except FlashEvalError as error:
            raise FlashEvalError(f"{row.where}, {str(error).removeprefix(f'{row.where}, ')}") from None
        if wanted:
            matched = True
            yield row
    # Documents may all lack a field, as in `error: {$ne: true}`. A table that lacks it cannot be filtered.
    if row and unseen and (row.table or not matched):
        yield from require_columns([row], unseen, f"The filter cannot be applied: {file_name}")


def _value(row: Row, field: str) -> Any:
    value = row.structured(field)
    if not (row.table and isinstance(value, str)):
        return value
    cell = Cell(value)
    cell.number, cell.moment = partial(row.number, field), partial(row.moment, field)
    return cell
