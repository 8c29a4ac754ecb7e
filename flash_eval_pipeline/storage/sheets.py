"""Tables for people to open in a spreadsheet, in which text stays text."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.storage.atomic import replacing
from flash_eval_pipeline.storage.files.nested import as_text

_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[=+@-]|[\t\r])")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_XLSX_CELL_CHARS = 32_767
_CUT = " [cut: too long for a cell]"


def write_sheet(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV or xlsx file, by the suffix of `path`."""
    write = {".csv": _write_csv, ".xlsx": _write_xlsx}.get(path.suffix.lower())
    if write is None:
        raise FlashEvalError(f"{path.name} cannot be written. End its name with .csv or .xlsx.")
    try:
        with replacing(path) as scratch:
            write(scratch, ([_cell(value) for value in row] for row in chain([columns], rows)))
    except OSError as error:
        raise FlashEvalError(
            f"{path} cannot be written: {error.strerror}. Close it if it is open, or choose another place."
        ) from None


def _cell(value: object) -> str | float | None:
    if value is None or value != value:  # NaN is unknown too.
        return None
    return value if isinstance(value, int | float) else as_text(value)


def _write_csv(path: Path, rows: Iterable[list[Any]]) -> None:
    # Without the byte-order mark, Excel does not take the file for UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        csv.writer(file).writerows([_defused(value) for value in row] for row in rows)


def _defused(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running the text. `Row.identifier` takes it off again."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _write_xlsx(path: Path, rows: Iterable[list[Any]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Alignment

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.freeze_panes = "A2"
    sheet.sheet_format.defaultColWidth = 45
    wrapped = Alignment(wrap_text=True, vertical="top")

    def text_cell(text: str) -> Any:
        text = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
        if len(text) > _XLSX_CELL_CHARS:
            text = text[: _XLSX_CELL_CHARS - len(_CUT)] + _CUT
        cell = WriteOnlyCell(sheet, text)
        cell.data_type, cell.number_format, cell.alignment = "s", "@", wrapped
        return cell

    try:
        for row in rows:
            sheet.append([text_cell(value) if isinstance(value, str) else value for value in row])
    finally:  # Saving is also what closes and removes openpyxl's own scratch file.
        workbook.save(path)
