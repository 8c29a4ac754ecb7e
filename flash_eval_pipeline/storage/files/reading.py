"""Picks a file's reader, and turns what can go wrong with any file into a message."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.storage.files.columns import require_columns
from flash_eval_pipeline.storage.files.delimited import read_delimited
from flash_eval_pipeline.storage.files.documents import read_documents
from flash_eval_pipeline.storage.files.parquet import read_parquet
from flash_eval_pipeline.storage.files.row import Row
from flash_eval_pipeline.storage.files.workbook import read_workbook

_READERS = {
    ".jsonl": read_documents,
    ".ndjson": read_documents,
    ".json": read_documents,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
}


def read_rows(path: Path, *, columns: Sequence[str]) -> Iterator[Row]:
    """Stream a file's rows. `columns` are the dotted fields that the caller cannot do without."""
    with _explained(path):
        path.stat()
        reader = _READERS.get(path.suffix.lower())
        if reader is None:
            raise FlashEvalError(f"{path.name} cannot be read. Save it as one of {', '.join(_READERS)}.")
        yield from require_columns(reader(path, columns), columns, path.name)


def file_hash(path: Path) -> str:
    """SHA-256 of the file's bytes."""
    with _explained(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FlashEvalError(f"{path}: {error.strerror or error}. Check the file and its path.") from None
    except UnicodeDecodeError:
        raise FlashEvalError(
            f"{path.name} line {_undecodable_line(path)} is not UTF-8 text. "
            'Save the file as UTF-8 (in Excel, "CSV UTF-8").'
        ) from None


def _undecodable_line(path: Path) -> int:
    line = 1
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for text in iter(partial(file.read, 2**20), ""):
            if stray := re.search("[\udc80-\udcff]", text):
                return line + text.count("\n", 0, stray.start())
            line += text.count("\n")
    return line
