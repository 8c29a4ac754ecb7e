"""Append-only files for what people did, which nothing can recompute: labels, ratings, approvals."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Generic, TypeVar

from flash_eval_pipeline.core.record import Record
from flash_eval_pipeline.storage.atomic import exclusive, write_text
from flash_eval_pipeline.storage.json_lines import FORMAT_VERSION, LineFormat

Entry = TypeVar("Entry", bound=Record)


class AuditLog(Generic[Entry]):
    """JSON Lines, oldest first. A later entry may supersede an earlier one; none is ever removed."""

    def __init__(self, path: Path, entry_type: type[Entry]) -> None:
        self.path = path
        self._format = LineFormat(entry_type, "Restore the file from git or a backup, or mend that line.")

    def read(self) -> list[Entry]:
        lines = enumerate(self._bytes().splitlines(), 1)
        return [self._format.entry(line, f"{self.path} line {number}") for number, line in lines if line.strip()]

    def append(self, entries: Iterable[Entry]) -> None:
        """All of them or none; a damaged file is reported and left as it is."""
        if added := [json.dumps({"format_version": FORMAT_VERSION} | e.model_dump(mode="json")) for e in entries]:
            with exclusive(self.path.parent, self.path.stem):
                self.read()
                write_text(self.path, "\n".join([*self._bytes().decode().splitlines(), *added, ""]))

    def _bytes(self) -> bytes:
        return self.path.read_bytes() if os.path.lexists(self.path) else b""
