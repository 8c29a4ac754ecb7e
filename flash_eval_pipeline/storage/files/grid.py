"""From the cells of a CSV file or a worksheet to rows: which line is the header, and what must fit it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.storage.files.columns import missing_column
from flash_eval_pipeline.storage.files.paths import first_step
from flash_eval_pipeline.storage.files.row import Row, Sheet

Cells = Sequence[Any]

HEADER_WITHIN = 30


def find_header(top: Sequence[Cells], columns: Sequence[str]) -> tuple[tuple[int, ...], int]:
    """How much the first lines look like the wanted table, and the index of the header among them.

    The header names the most `columns`. Failing that it is the first line that spans the table.
    """
    widths = Counter(len(cells) for cells in top if not _is_empty(cells))
    if not widths:
        return (), 0
    width = max(widths, key=lambda width: (widths[width], width))

    def likeness(index: int) -> tuple[int, bool, bool]:
        names = _names(top[index])
        filled = sum(map(bool, names))
        spans = len(names) >= width - 1 and filled > max(width / 2, 1)
        return sum(_is_named(column, names) for column in columns), spans, filled > 0

    header = max(range(len(top)), key=likeness)
    named, spans, _ = likeness(header)
    return (named, spans, widths[len(top[header])], len(top[header])), header


def rows_under(lines: Iterable[tuple[str, Cells]], columns: Sequence[str], place: str, table: Sheet) -> Iterator[Row]:
    """The rows of a table whose first line is its header."""
    lines = iter(lines)
    where, header = next(lines, ("", ()))
    if _is_empty(header):
        return
    names = _checked_names(header, where, columns, place)
    width, first_where, first_width = len(names), "", 0
    for where, cells in lines:
        if _is_empty(cells):
            continue
        # An empty cell after every row is a habit; after one row, a stray separator has shifted it.
        if not first_width:
            first_where, first_width = where, max(len(cells), len(header))
        if len(cells) > width and (len(cells) > first_width or not _is_empty(cells[width:])):
            raise _surplus(where, width)
        if first_width > len(cells) == len(header):
            raise _surplus(first_where, width)
        if cells[-1] == header[-1] and _names(cells) == _names(header):
            raise FlashEvalError(f"{where} repeats the header. Remove that line.")
        values = dict(zip(names, cells, strict=False))
        if len(cells) < width:
            values = dict.fromkeys(names, "") | values
        values.pop("", None)
        yield Row(values, where, table)


def _surplus(where: str, width: int) -> FlashEvalError:
    return FlashEvalError(
        f"{where} has a surplus column: more cells than the header's {width}. "
        "Put quotes round text that holds the separator, or give the column a name."
    )


def _checked_names(header: Cells, where: str, columns: Sequence[str], place: str) -> tuple[str, ...]:
    names = _names(header)
    given = [name for name in names if name]
    for name, count in Counter(given).items():
        if count > 1 and all(_is_named(column, names) for column in columns):
            raise FlashEvalError(f"{where}: the header names '{name}' twice. Rename or remove one column.")
    for column in columns:
        if not _is_named(column, names):
            raise missing_column(place, column, given)
    return names[: names.index(given[-1]) + 1]


def _names(cells: Cells) -> tuple[str, ...]:
    return tuple(str(cell).strip("\ufeff").strip() for cell in cells)


def _is_named(column: str, names: tuple[str, ...]) -> bool:
    with suppress(ValueError):  # Two names fit, which the row reports when it is asked.
        return first_step(names, column) is not None
    return True


def _is_empty(cells: Cells) -> bool:
    return not any(map(str.strip, map(str, cells)))
