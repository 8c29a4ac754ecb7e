"""Excel workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import IO, Any

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.limits import MAX_ROW_CHARS, MAX_WORKBOOK_TEXT_BYTES
from flash_eval_pipeline.storage.files.grid import HEADER_WITHIN, find_header, rows_under
from flash_eval_pipeline.storage.files.nested import too_long
from flash_eval_pipeline.storage.files.opening import InputFile
from flash_eval_pipeline.storage.files.row import Row, Sheet

_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-F])_")


def read_workbook(file: InputFile, columns: Sequence[str]) -> Iterator[Row]:
    """The rows of the visible sheet whose header names the columns."""
    with file.binary() as stream, closing(_open(stream, file.name)) as workbook:
        sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        found = []
        for sheet in sheets:
            top = [cells for _, cells in islice(_lines(sheet, file.name), HEADER_WITHIN)]
            likeness, header = find_header(top, columns)
            if likeness:
                found.append((likeness[:2], sheet, header))
        if not found:
            return
        fitting = [sheet.title for likeness, sheet, _ in found if columns and likeness[0] == len(columns)]
        if len(fitting) > 1:
            raise FlashEvalError(
                f"{file.name}: the sheets '{fitting[0]}' and '{fitting[1]}' both have the columns. "
                "Hide or remove all but one."
            )
        _, sheet, header = max(found, key=lambda candidate: candidate[0])
        lines = islice(_lines(sheet, file.name), header, None)
        yield from rows_under(lines, columns, file.name, Sheet())


def _open(stream: IO[bytes], name: str) -> Any:
    import openpyxl

    with _explained(name), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(stream) as archive:  # Sheets are streamed; the other parts are held in memory.
            held = sum(part.file_size for part in archive.infolist() if "worksheets/" not in part.filename)
        if held > MAX_WORKBOOK_TEXT_BYTES:
            raise FlashEvalError(
                f"{name} is over the limit of {MAX_WORKBOOK_TEXT_BYTES:,} bytes of text. Save it as CSV."
            )
        return openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)


def _lines(sheet: Any, file_name: str) -> Iterator[tuple[str, list[Any]]]:
    sheet.reset_dimensions()  # Some programs write a wrong size, which would hide rows.
    with _explained(file_name):
        for number, row in enumerate(sheet.iter_rows(), start=1):
            where, cells = f"{file_name} row {number}", [_value(cell) for cell in row]
            while cells and cells[-1] == "":
                cells.pop()
            if sum(len(cell) for cell in cells if isinstance(cell, str)) > MAX_ROW_CHARS:
                raise too_long(where)
            yield where, cells


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED_CONTROL.sub(lambda code: chr(int(code[1], 16)), value).replace("\r\n", "\n")
    if type(value) is int and len(digits := cell.number_format) > 1 and not digits.strip("0"):
        return str(value).zfill(len(digits))  # 7 formatted as 000 is shown, and meant, as 007.
    return "" if value is None else value


@contextmanager
def _explained(file_name: str) -> Iterator[None]:
    try:
        yield
    except (FlashEvalError, PermissionError):
        raise
    except Exception:  # openpyxl passes on whatever zip, XML or lookup error a damaged file causes.
        raise FlashEvalError(
            f"{file_name} is not a readable xlsx workbook. Save it again as xlsx or CSV, with no password."
        ) from None
