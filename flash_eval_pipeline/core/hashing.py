"""Content hashes that stay the same across machines and releases."""

import hashlib
import json
from typing import Any

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str, check_circular=False)


def canonical_json(value: object) -> str:
    return _ENCODER.encode(value)


def fingerprint(value: object) -> str:
    """SHA-256 of a JSON-like value, whatever the order of its keys."""
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()


class ListFingerprint:
    """The fingerprint of a long list, taken a piece at a time."""

    def __init__(self) -> None:
        self._digest, self._separator = hashlib.sha256(b"["), ""

    def extend(self, items: list[Any]) -> None:
        if items:
            self._digest.update(f"{self._separator}{canonical_json(items)[1:-1]}".encode())
            self._separator = ","

    def __str__(self) -> str:
        whole = self._digest.copy()
        whole.update(b"]")
        return whole.hexdigest()


def short(digest: str) -> str:
    """As much of a hash as people need to tell two apart."""
    return digest[:12]


def trace_id(*parts: object) -> str:
    """The same 32 hex digits for the same parts, in the form that OpenTelemetry takes for a trace id."""
    return fingerprint(parts)[:32]
