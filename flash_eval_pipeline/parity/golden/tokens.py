"""The token counts of a production row. Cached tokens cost a tenth of the others, so they are kept apart."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from flash_eval_pipeline.core.contract.sources import FieldMap
from flash_eval_pipeline.llm.formats.usage import read_usage
from flash_eval_pipeline.storage.files import Row


def token_counts(row: Row, names: FieldMap) -> dict[str, Any]:
    """By the names of a sample's columns."""
    if names.usage and (usage := read_usage(row.structured(names.usage))):
        return {
            name: count for name, count in asdict(usage).items() if count or name in ("input_tokens", "output_tokens")
        }
    mapped = {"input_tokens": names.input_tokens, "output_tokens": names.output_tokens}
    return {name: row.integer(field) if field else None for name, field in mapped.items()}


def unmapped_cache_field(row: Row, names: FieldMap) -> str | None:
    """A cache count beside the mapped input tokens. Some providers count it among those, and others do not."""
    if names.usage or not names.input_tokens:
        return None
    parent = names.input_tokens.rpartition(".")[0]
    beside = row.structured(parent) if parent else None
    found = _cache_counts(beside, f"{parent}.") if isinstance(beside, dict) else _cache_counts(row.values, "")
    return next(found, None)


def _cache_counts(values: dict[str, Any], prefix: str) -> Iterator[str]:
    for name, value in values.items():
        path = f"{prefix}{name}"
        if isinstance(value, dict):
            yield from _cache_counts(value, f"{path}.")
        elif "cache" in path.lower() and "token" in path.lower() and _is_a_count(value):
            yield path


def _is_a_count(value: object) -> bool:
    digits = str(value).replace(",", "").replace(".", "")
    return digits.isdecimal() and digits.strip("0") != ""
