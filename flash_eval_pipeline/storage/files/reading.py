"""Picks a file's reader, and turns what can go wrong with any file into a message."""

import gzip
import hashlib
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.storage.files.columns import require_columns
from flash_eval_pipeline.storage.files.delimited import read_delimited
from flash_eval_pipeline.storage.files.documents import read_documents
from flash_eval_pipeline.storage.files.opening import InputFile
from flash_eval_pipeline.storage.files.parquet import read_parquet
from flash_eval_pipeline.storage.files.row import Row
from flash_eval_pipeline.storage.files.workbook import read_workbook

_TEXT_READERS = {
    ".jsonl": read_documents,
    ".ndjson": read_documents,
    ".json": read_documents,
    ".log": read_documents,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
}
_READERS = _TEXT_READERS | {".parquet": read_parquet, ".xlsx": read_workbook}


def read_rows(path: Path, *, columns: Sequence[str]) -> Iterator[Row]:
    """Stream a file's rows. `columns` are the dotted fields that the caller cannot do without."""
    return require_columns(rows_in(InputFile.at(path), columns), columns, path.name)


def rows_in(file: InputFile, columns: Sequence[str]) -> Iterator[Row]:
    """A table must have the `columns` in its header. Documents may lack them."""
    with _explained(file):
        if file.is_gzipped and file.suffix in _READERS.keys() - _TEXT_READERS.keys():
            raise FlashEvalError(f"{file.name} cannot be read while it is gzipped. Unpack it.")
        # Log shippers give their gzipped JSON no other suffix.
        reader = _READERS.get(file.suffix, read_documents if file.is_gzipped else None)
        if reader is None:
            file.binary().close()
            raise FlashEvalError(f"{file.name} cannot be read. Save it as one of {', '.join(_READERS)}.")
        yield from reader(file, columns)


def file_hash(path: Path) -> str:
    """SHA-256 of the file's bytes."""
    with _explained(InputFile.at(path)), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _explained(file: InputFile) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise FlashEvalError(f"{file.name} is not a whole gzip file. Copy it again, or correct its suffix.") from None
    except OSError as error:
        raise FlashEvalError(f"{file.address}: {error.strerror or error}. Check the file and its path.") from None
    except UnicodeDecodeError:
        with _explained(file):
            line = _undecodable_line(file)
        raise FlashEvalError(
            f'{file.name} line {line} is not UTF-8 text. Save the file as UTF-8 (in Excel, "CSV UTF-8").'
        ) from None


def _undecodable_line(file: InputFile) -> int:
    line = 1
    with file.text(errors="surrogateescape") as stream:
        for text in iter(partial(stream.read, 2**20), ""):
            if stray := re.search("[\udc80-\udcff]", text):
                return line + text.count("\n", 0, stray.start())
            line += text.count("\n")
    return line
