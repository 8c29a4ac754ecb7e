"""Tables for the terminal. Cells are plain text: what a model wrote is never taken for markup."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

_FIGURE = re.compile(r"[-+$]*\d[\d,.]*%?|unknown")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
_STYLES = {"SWAP": "bold green", "STAY": "bold red", "CONDITIONAL": "bold yellow"}


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[_CONTROL.sub(" ", str(cell)) for cell in row] for row in rows]
    table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(columns):
        numeric = all(_FIGURE.fullmatch(row[index]) for row in cells)
        table.add_column(Text(name), justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*(Text(cell, style=_STYLES.get(cell, "")) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 1000)
    if title:
        console.print(Text(title, style="bold"))
    console.print(table)
    console.print()


def print_text(text: str) -> None:
    print("\n".join(_CONTROL.sub(" ", line) for line in text.split("\n")))


def nearby(path: Path) -> Path:
    """Relative to the working folder where it lies inside it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
