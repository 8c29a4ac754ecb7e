"""One file as a stream, wherever it is kept and whether or not it is gzipped."""

import gzip
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

# A rotated log ends in a number or a date, as in calls.jsonl.2.gz.
_AFTER_THE_FORMAT = re.compile(r"([.-][\d_-]+)*(\.gz)?$")


@dataclass(frozen=True)
class InputFile:
    name: str  # as messages call it
    address: str
    binary: Callable[[], IO[bytes]]

    @classmethod
    def at(cls, path: Path, name: str | None = None) -> "InputFile":
        return cls(name or path.name, str(path), lambda: path.open("rb"))

    @property
    def is_gzipped(self) -> bool:
        return self.name.lower().endswith(".gz")

    @property
    def suffix(self) -> str:
        """The one that names the format."""
        return PurePosixPath(_AFTER_THE_FORMAT.sub("", self.name.lower(), count=1)).suffix

    @contextmanager
    def text(self, errors: str = "strict") -> Iterator[IO[str]]:
        with self.binary() as raw:
            unpacked = gzip.GzipFile(fileobj=raw) if self.is_gzipped else raw
            with io.TextIOWrapper(unpacked, encoding="utf-8-sig", errors=errors) as text:
                yield text
