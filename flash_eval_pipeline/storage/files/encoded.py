"""Text that a logger encoded as JSON twice, so that it arrives inside quotes and full of escapes."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from flash_eval_pipeline.storage.files.nested import unquoted
from flash_eval_pipeline.storage.files.row import Row

_ROWS_THAT_SETTLE_IT = 200


def decoded(rows: Iterator[Row], fields: Sequence[str]) -> Iterator[Row]:
    """The rows, with the second encoding of these fields undone.

    A text may simply be a quotation. So it is unwrapped only if it holds an escape, or if nearly all of the first
    rows have quotes round that field.
    """
    first = list(islice(rows, _ROWS_THAT_SETTLE_IT))
    always = {field: _mostly_quoted([row.get(field) for row in first]) for field in fields}
    for row in chain(first, rows):
        for field in always:
            text = row.get(field)
            if isinstance(text, str) and (inner := unquoted(text)) is not None and (always[field] or "\\" in text):
                row.values[field] = inner
        yield row


def _mostly_quoted(values: list[Any]) -> bool:
    texts = [value for value in values if isinstance(value, str)]
    return sum(unquoted(text) is not None for text in texts) >= 0.9 * len(texts)
