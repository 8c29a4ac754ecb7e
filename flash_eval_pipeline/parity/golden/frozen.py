"""The frozen files in `golden/` beside the contract, and the lock's reference to one."""

import json
from pathlib import Path
from typing import Any

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.hashing import fingerprint, short
from flash_eval_pipeline.core.record import Record
from flash_eval_pipeline.parity.golden.samples import GOLDEN_SET, GoldenSet, Manifest, hash_samples
from flash_eval_pipeline.storage.tables import DamagedFile, Stored, read_header


class GoldenRef(Record):
    """Enough to recognise a frozen set, and to fetch it again if its file is missing."""

    file: str
    hash: str
    manifest: Manifest
    ids: str  # a JSON list: one line in the lock, however many there are


def reference(operation: str, golden: GoldenSet) -> GoldenRef:
    ids = json.dumps([sample.input_id for sample in golden.samples])
    return GoldenRef(file=file_name(operation, golden), hash=golden.hash, manifest=golden.manifest, ids=ids)


def file_name(operation: str, golden: GoldenSet) -> str:
    version = short(fingerprint([golden.hash, golden.manifest.frozen_at.timestamp()]))
    return f"golden/{operation}/{version}.parquet"


def meta_of(golden: GoldenSet) -> dict[str, Any]:
    return {"golden_hash": golden.hash, "manifest": golden.manifest.model_dump(mode="json")}


def from_stored(stored: Stored[Any]) -> GoldenSet:
    return GoldenSet(Manifest.model_validate(stored.meta["manifest"]), stored.rows, stored.meta["golden_hash"])


def freeze(contract: Contract, operation: str, golden: GoldenSet) -> Path:
    """Written once: a file that is there already is left alone."""
    path = contract.path(file_name(operation, golden))
    if not path.exists():
        GOLDEN_SET.write_file(path, golden.samples, meta_of(golden))
    return path


def read_frozen(path: Path, expected_hash: str) -> GoldenSet:
    golden = from_stored(GOLDEN_SET.read_file(path))
    if (found := hash_samples(golden.samples)) != expected_hash:
        raise DamagedFile(path, f"its hash is {short(found)}, but {short(expected_hash)} was frozen")
    return golden


def latest_draft(contract: Contract, operation: str) -> GoldenSet | None:
    """The set frozen last for an operation that is not locked yet."""
    headers = {path: read_header(path) for path in contract.path(f"golden/{operation}").glob("*.parquet")}
    if not headers:
        return None
    path = max(headers, key=lambda each: Manifest.model_validate(headers[each].meta["manifest"]).frozen_at)
    return read_frozen(path, headers[path].meta["golden_hash"])
