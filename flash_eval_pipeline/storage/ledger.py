"""Append-only files for what people did, which nothing can recompute: labels, ratings, approvals."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from flash_eval_pipeline.core.errors import FlashEvalError, NewerFormat
from flash_eval_pipeline.core.record import Record
from flash_eval_pipeline.storage.atomic import exclusive, write_text

FORMAT_VERSION = 1
Entry = TypeVar("Entry", bound=Record)


@dataclass(frozen=True)
class Ledger(Generic[Entry]):
    """JSON Lines, oldest first. A later entry may supersede an earlier one; none is ever removed."""

    path: Path
    entry_type: type[Entry]

    def read(self) -> list[Entry]:
        lines = self._bytes().splitlines()
        return [self._entry(line, number) for number, line in enumerate(lines, 1) if line.strip()]

    def append(self, entries: Iterable[Entry]) -> None:
        """All of them or none; a damaged file is reported and left as it is."""
        added = [json.dumps({"format_version": FORMAT_VERSION} | e.model_dump(mode="json")) for e in entries]
        if not added:
            return
        with exclusive(self.path.parent, self.path.stem):
            self.read()
            write_text(self.path, "\n".join([*self._bytes().decode().splitlines(), *added, ""]))

    def _bytes(self) -> bytes:
        return self.path.read_bytes() if os.path.lexists(self.path) else b""

    def _entry(self, line: bytes, number: int) -> Entry:
        try:
            fields = dict(json.loads(line))
            if fields.pop("format_version") > FORMAT_VERSION:
                raise NewerFormat(self.path)
            return self.entry_type.model_validate(fields)
        except (ValueError, TypeError, KeyError):
            raise FlashEvalError(
                f"{self.path} line {number} is damaged. Restore the file from git or a backup, or mend that line."
            ) from None
