"""CSV and TSV files."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import StringIO
from itertools import islice
from typing import Any

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.limits import MAX_EMPTY_ROWS, MAX_ROW_CHARS
from flash_eval_pipeline.storage.files.grid import HEADER_WITHIN, find_header, rows_under
from flash_eval_pipeline.storage.files.nested import too_blank, too_long
from flash_eval_pipeline.storage.files.opening import InputFile
from flash_eval_pipeline.storage.files.row import Row, Sheet

_SEPARATORS = ",;\t|"
_TOP_CHARS = 2**17
_ROWS_THAT_SETTLE_A_SPELLING = 1000


def read_delimited(file: InputFile, columns: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS + 1))
    dialect, title_lines = _layout(file, columns)

    def rows() -> Iterator[Row]:
        return rows_under(_lines(file, dialect, title_lines), columns, file.name, table)

    table = Sheet(
        first_rows=lambda: islice(rows(), _ROWS_THAT_SETTLE_A_SPELLING),
        semicolons=dialect["delimiter"] == ";",
    )
    return rows()


def _layout(file: InputFile, columns: Sequence[str]) -> tuple[dict[str, Any], int]:
    """How the cells are separated, and how many lines come before the header."""
    with file.text() as stream:
        text = stream.read(_TOP_CHARS)
    declared = re.match(r'"?sep=(.)"?.*\n', text, re.IGNORECASE)
    if declared:
        text = "\n" + text[declared.end() :]
    layouts = []
    for separator in declared[1] if declared else _SEPARATORS:
        starts, top = _top(text, separator)
        likeness, header = find_header(top, columns)
        spaced = bool(top) and len(top[header]) > 1 and all(name[:1] == " " for name in top[header][1:])
        layouts.append((likeness, {"delimiter": separator, "skipinitialspace": spaced}, starts[header]))
    return max(layouts, key=lambda layout: layout[0])[1:]


def _top(text: str, separator: str) -> tuple[list[int], list[list[str]]]:
    reader = csv.reader(StringIO(text), delimiter=separator)
    starts, top = [0], []
    with suppress(csv.Error):
        for cells in islice(reader, HEADER_WITHIN):
            top.append(cells)
            starts.append(reader.line_num)
    return starts, top


def _lines(file: InputFile, dialect: dict[str, Any], title_lines: int) -> Iterator[tuple[str, list[str]]]:
    name, size, empty, blank = file.name, 0, 0, 0
    where = f"{name} line {title_lines + 1}"

    def bounded(lines: Iterator[str]) -> Iterator[str]:
        nonlocal size
        for line in lines:
            size += len(line)
            if size > MAX_ROW_CHARS:
                raise too_long(where)
            yield line

    # Line ends inside cells become \n too, so that a text is the same whichever system saved it.
    with file.text() as stream:
        lines = islice(iter(partial(stream.readline, MAX_ROW_CHARS + 1), ""), title_lines, None)
        reader = csv.reader(bounded(lines), strict=True, **dialect)
        try:
            for cells in reader:
                empty, blank = (0, 0) if any(map(str.strip, cells)) else (empty + 1, blank + size)
                if empty > MAX_EMPTY_ROWS or blank > 4 * MAX_ROW_CHARS:
                    raise too_blank(where)
                if not empty:
                    yield where, cells
                where, size = f"{name} line {title_lines + reader.line_num + 1}", 0
        except csv.Error:
            raise FlashEvalError(
                f"{where}: a quote is left open, or text follows a closing quote. "
                'Put quotes round the whole cell, and double those inside it ("").'
            ) from None
