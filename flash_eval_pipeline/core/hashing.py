"""Content hashes that stay the same across machines and releases."""

import hashlib
import json

_PIECE = 500
_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str, check_circular=False)


def canonical_json(value: object) -> str:
    return _ENCODER.encode(value)


def fingerprint(value: object) -> str:
    """SHA-256 of a JSON-like value, whatever the order of its keys."""
    if not isinstance(value, list) or len(value) <= _PIECE:
        return hashlib.sha256(canonical_json(value).encode()).hexdigest()
    # The same bytes, a piece at a time, which spares two copies of a whole column.
    digest = hashlib.sha256()
    for start in range(0, len(value), _PIECE):
        digest.update(f"{',' if start else '['}{canonical_json(value[start : start + _PIECE])[1:-1]}".encode())
    digest.update(b"]")
    return digest.hexdigest()


def short(digest: str) -> str:
    """As much of a hash as people need to tell two apart."""
    return digest[:12]


def trace_id(*parts: object) -> str:
    """The same 32 hex digits for the same parts, in the form that OpenTelemetry takes for a trace id."""
    return fingerprint(parts)[:32]
