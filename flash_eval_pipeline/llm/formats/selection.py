"""One operation's rows of a source, which may be a log that others share."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import date

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.contract.sources import FieldMap, Match, Source
from flash_eval_pipeline.core.hashing import fingerprint
from flash_eval_pipeline.llm.formats.rows import LoggedCall, logged_call
from flash_eval_pipeline.storage.files import Row
from flash_eval_pipeline.storage.sources import Extraction, read_source

OF_NO_OPERATION = "a request that cannot be read, and may be another operation's"


def read_operation(
    contract: Contract,
    source: Source,
    until: date,
    operation: str,
    columns: Sequence[str],
    ids: Collection[str] | None = None,
) -> Extraction:
    """The operation's rows, chosen by `source.match` where that is given. `columns` are needed beside the id."""
    names, match = source.fields, source.match
    is_live = bool(source.traffic or source.langfuse)
    may_lack_ids = names.request and names.id == FieldMap().id and not (source.format or is_live)
    extraction = read_source(
        contract,
        source,
        until=until,
        operation=None if match and match.name is not None and not is_live else operation,
        columns=columns if may_lack_ids else [names.id, *columns],
        ids=None if may_lack_ids else ids,
    )
    rows = _with_ids(extraction.rows, names, ids) if may_lack_ids else extraction.rows
    return replace(extraction, rows=_matching(rows, names, match, extraction.skipped) if match else rows)


def _with_ids(rows: Iterator[Row], names: FieldMap, ids: Collection[str] | None) -> Iterator[Row]:
    """A call without an id is known by its content, so that it keeps its id wherever it stands in the log."""
    wanted = None if ids is None else frozenset(ids)
    for row in rows:
        if not row.has(names.id):
            fields = (names.request, names.response or names.baseline, names.timestamp)
            row.values[names.id] = fingerprint([row.text(field) for field in fields if field])[:16]
        if wanted is None or row.identifier(names.id) in wanted:
            yield row


def _matching(rows: Iterator[Row], names: FieldMap, match: Match, skipped: Counter[str]) -> Iterator[Row]:
    for row in rows:
        if not LoggedCall(row, names).matches(Match(name=match.name)):
            continue
        call = logged_call(row, names) if match.contains or match.lacks else None
        if not call or call.matches(match):
            yield row
        elif names.request and not call.request:
            skipped[OF_NO_OPERATION] += 1
