"""The small JSON documents that stand beside exports and trained models."""

import json
from pathlib import Path
from typing import Self

from flash_eval_pipeline.core.errors import NewerFormat
from flash_eval_pipeline.core.record import Record
from flash_eval_pipeline.storage.tables import DamagedFile

FORMAT_VERSION = 1


class Versioned(Record):
    format_version: int = FORMAT_VERSION

    def as_text(self) -> str:
        return self.model_dump_json(indent=2) + "\n"

    @classmethod
    def read(cls, path: Path) -> Self | None:
        if not path.exists():
            return None
        try:
            document = json.loads(path.read_bytes())
            if document["format_version"] > FORMAT_VERSION:
                raise NewerFormat(path)
            return cls.model_validate(document)
        except (ValueError, TypeError, KeyError):
            raise DamagedFile(path, "it is not what Flash Eval wrote") from None
