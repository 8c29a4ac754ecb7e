"""Production rows, from wherever the contract's `source` says they are. Each kind is one module."""

from collections.abc import Collection, Sequence
from datetime import date

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.contract.sources import Source
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.storage.sources.extraction import Extraction, SourceQuery, SourceRequest
from flash_eval_pipeline.storage.sources.file import read_file
from flash_eval_pipeline.storage.sources.langfuse import read_langfuse
from flash_eval_pipeline.storage.sources.traffic import read_traffic

__all__ = ["Extraction", "SourceQuery", "read_source"]


def read_source(
    contract: Contract,
    source: Source,
    *,
    until: date,
    operation: str | None,
    columns: Sequence[str],
    ids: Collection[str] | None = None,
) -> Extraction:
    """The rows of `operation` in the window that ends with `until`, or with no window those of `ids`.

    `columns` are the dotted fields that the caller cannot do without.
    """
    request = SourceRequest(source, until, operation, columns, None if ids is None else frozenset(ids))
    if source.path:
        return read_file(contract.path(source.path), contract.folder, request)
    if source.mongo:
        from flash_eval_pipeline.storage.sources.mongo import read_mongo

        return read_mongo(source.mongo, request)
    if source.traffic:
        return read_traffic(contract, request)
    if source.langfuse:
        return read_langfuse(contract, request)
    raise FlashEvalError(
        f"{contract.file.name} names no source. Add `path`, `mongo`, `traffic` or `langfuse` under `source`."
    )
