"""What the append-only stores share: a JSON object on each line, which starts with its format's version.

An entry type grows by fields with defaults, which is what an older line reads as having.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from flash_eval_pipeline.core.errors import FlashEvalError, NewerFormat

FORMAT_VERSION = 1
Entry = TypeVar("Entry")


@dataclass(frozen=True)
class LineFormat(Generic[Entry]):
    entry_type: type[Entry]
    remedy: str  # for a damaged line
    version_key: str = "format_version"

    @cached_property
    def codec(self) -> TypeAdapter[Entry]:
        return TypeAdapter(self.entry_type)

    @cached_property
    def opening(self) -> bytes:
        return f'{{"{self.version_key}":{FORMAT_VERSION},'.encode()

    def line(self, compact_json: bytes) -> bytes:
        return self.opening + compact_json[1:] + b"\n"

    def entry(self, line: bytes, where: str) -> Entry:
        try:
            if line.startswith(self.opening):
                return self.codec.validate_json(b"{" + line[len(self.opening) :])
            fields = dict(json.loads(line))
            if fields.pop(self.version_key) > FORMAT_VERSION:
                raise NewerFormat(where)
            return self.codec.validate_python(fields)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise FlashEvalError(f"{where} is damaged. {self.remedy}") from None


def whole_lines(path: Path, start: int = 0) -> Iterator[bytes]:
    """A last line without its end is still being written, or its writer was killed, and is not yet a line."""
    with path.open("rb") as file:
        file.seek(start)
        yield from takewhile(lambda line: line.endswith(b"\n"), file)
