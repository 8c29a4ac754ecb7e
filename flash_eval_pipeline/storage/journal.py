"""Paid answers, appended to a file as they arrive, so that none is paid for twice."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from io import FileIO
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from flash_eval_pipeline.core.calls import Answer
from flash_eval_pipeline.core.errors import FlashEvalError, NewerFormat, RunStopped
from flash_eval_pipeline.storage.atomic import exclusive

_SPARE_BYTES = 1_000_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One line of a journal."""

    version: Literal[1] = 1
    key: str  # a hash of everything that can change the answer
    model: str
    input_id: str
    repeat: int
    answered_at: datetime
    charged_usd: float  # what the budget counts: the cost, or the worst case where the cost is unknown
    answer: Answer


@cache
def _codec() -> TypeAdapter[Entry]:
    return TypeAdapter(Entry)


class Journal:
    """The answers of one step. Anyone may read it; only the holder of its lock writes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.answers: dict[str, Answer] = {}
        self.charged_usd = 0.0
        self._bytes_read = 0
        self._lines_read = 0

    @classmethod
    def of(cls, output_dir: Path, kind: str, name: str, step: str) -> "Journal":
        return cls(output_dir / "journal" / f"{kind}={quote(name, safe='')}" / f"{quote(step, safe='')}.jsonl")

    def refresh(self) -> None:
        for entry in self.entries():
            self.answers.setdefault(entry.key, entry.answer)
            self.charged_usd += entry.charged_usd

    def entries(self) -> Iterator[Entry]:
        """The lines added since the last look. A last line without its end is not yet a line."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                yield self._parse(line)
                self._bytes_read += len(line)
                self._lines_read += 1

    def lock(self) -> FileLock:
        return exclusive(self.path.parent, self.path.name)

    def is_being_written(self) -> bool:
        """Whether another thread or process holds the lock."""
        try:
            with self.lock().acquire(blocking=False):
                return False
        except Timeout:
            return True

    @contextmanager
    def appending(self) -> Iterator["Appender"]:
        """Wait for the lock, catch up with whoever held it, and open the file for adding."""
        try:
            with self.lock():
                self.refresh()
                with self.path.open("ab", buffering=0) as file:
                    file.truncate(self._bytes_read)
                    appender = Appender(file, self.path.with_suffix(".spare"))
                    try:
                        appender.set_room_aside()
                        yield appender
                    finally:
                        appender.finish()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise _cannot_write(self.path, error) from None
            raise

    def _parse(self, line: bytes) -> Entry:
        try:
            return _codec().validate_json(line)
        except ValidationError as error:
            where = f"{self.path}, line {self._lines_read + 1}"
            if any(problem["loc"] == ("version",) for problem in error.errors()):
                raise NewerFormat(where) from None
            raise FlashEvalError(
                f"{where} is damaged. Restore the file, or delete that line to make its call again."
            ) from None


class Appender:
    """Adds entries. Each reaches the operating system at once, which is enough to outlive the process."""

    def __init__(self, file: FileIO, spare: Path) -> None:
        self._file = file
        self._spare = spare
        self._unwritten = bytearray()
        self.failure: RunStopped | None = None  # once set, no further call should start

    def set_room_aside(self) -> None:
        """Keep space that is given up when the disk fills, for the answers then in flight."""
        try:
            self._spare.write_bytes(os.urandom(_SPARE_BYTES))  # random, since file systems compress
        except OSError as error:
            if error.errno != errno.EFBIG:  # a cap on file size says nothing about free space
                raise

    def append(self, entry: Entry) -> None:
        self._unwritten += _codec().dump_json(entry) + b"\n"
        with self._noting_failure():
            self._flush()

    def sync(self) -> None:
        """Make what is written outlive a power cut too."""
        with self._noting_failure():
            os.fsync(self._file.fileno())

    def finish(self) -> None:
        with self._noting_failure():
            self._spare.unlink(missing_ok=True)
            self._flush()
        self.sync()
        if self.failure:
            raise self.failure

    def _flush(self) -> None:
        while self._unwritten:
            del self._unwritten[: self._file.write(self._unwritten)]

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or _cannot_write(Path(str(self._file.name)), error)


def _cannot_write(path: Path, error: OSError) -> RunStopped:
    return RunStopped(f"Cannot write {path}: {error.strerror}. Free some space on that disk; the same command resumes.")
