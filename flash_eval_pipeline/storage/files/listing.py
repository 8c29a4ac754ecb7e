"""The files that a source's `path` names: one file, a folder or a glob, on this machine or in a bucket."""

import glob
import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.hashing import fingerprint
from flash_eval_pipeline.storage.files.buckets import bucket_files
from flash_eval_pipeline.storage.files.opening import InputFile
from flash_eval_pipeline.storage.files.reading import file_hash

_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
# Hidden files, the markers that Spark and Excel leave, and notes.
_NOT_ROWS = re.compile(r"(^|/)(\.|_|~\$)|\.md$|(^|/)readme[^/]*$", re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    files: list[InputFile]
    versions: list[str] | None = None  # a bucket's own marks of each file's content
    is_one_file: bool = False

    def hash(self) -> str:
        """It changes when a file is edited, added, renamed or removed. A lone local file's is its SHA-256."""
        versions = self.versions or [_content_hash(Path(file.address)) for file in self.files]
        if self.is_one_file and not self.versions:
            return versions[0]
        return fingerprint([[file.name, version] for file, version in zip(self.files, versions, strict=True)])


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


def list_files(folder: Path, path: str) -> Listing:
    """In the order of their names. A relative `path` starts from `folder`."""
    if is_url(path):
        found = bucket_files(path)
        found = [(file, version) for file, version in found if file.address == path or not _NOT_ROWS.search(file.name)]
        listing = Listing([file for file, _ in found], [version for _, version in found])
    else:
        listing = _local_files(folder, os.path.expanduser(path))  # noqa: PTH111  # Path's raises on an unknown ~user
    if not listing.files:
        raise FlashEvalError(f"{path} holds no file of rows. Check the path.")
    return listing


def _local_files(folder: Path, path: str) -> Listing:
    whole = folder / path
    if os.path.isdir(whole):  # noqa: PTH112  # Path's raises on a name that is too long
        root, pattern = whole, "**"
    elif glob.has_magic(path) and not os.path.exists(whole):  # noqa: PTH110
        parts = Path(path).parts
        fixed = next(index for index, part in enumerate(parts) if glob.has_magic(part))
        root, pattern = folder.joinpath(*parts[:fixed]), "/".join(parts[fixed:])
    else:
        return Listing([InputFile.at(whole)], is_one_file=True)
    names = set()
    for match in map(Path, glob.glob(pattern, root_dir=root, recursive=True)):  # noqa: PTH207
        if not (root / match).is_dir():
            names.add(match.as_posix())
        elif "**" not in pattern:
            names |= {f"{match.as_posix()}/{file.name}" for file in _local_files(root, str(match)).files}
    return Listing([InputFile.at(root / name, name) for name in sorted(names) if not _NOT_ROWS.search(name)])


def _content_hash(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return file_hash(path)  # It words the fault.
    return _hash_of(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=100_000)
def _hash_of(path: Path, *status: int) -> str:
    """Every operation asks, and a sensor asks twice a minute. A file is read again only once it has changed."""
    return file_hash(path)
