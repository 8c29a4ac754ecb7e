"""Samples from a log of requests and responses."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import asdict, replace
from datetime import date
from typing import Any

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.contract.sources import FieldMap, Match, Source
from flash_eval_pipeline.core.errors import FlashEvalError, Unreadable
from flash_eval_pipeline.core.hashing import fingerprint
from flash_eval_pipeline.llm.formats.requests import read_request
from flash_eval_pipeline.llm.formats.rows import LoggedCall, logged_call
from flash_eval_pipeline.llm.formats.stored import dump_request
from flash_eval_pipeline.llm.formats.transcript import input_text
from flash_eval_pipeline.llm.formats.values import decoded
from flash_eval_pipeline.parity.rules import Rules
from flash_eval_pipeline.parity.verdict.warnings import same_model
from flash_eval_pipeline.storage.files import Row
from flash_eval_pipeline.storage.sources import Extraction, read_source

# Rows that are left out for these reasons are not counted as the operation's traffic.
ANSWERED_BY = "the answer of "
OF_NO_OPERATION = "a request that cannot be read, and may be another operation's"


def read_operation(
    contract: Contract, source: Source, until: date, operation: str, ids: Collection[str] | None
) -> Extraction:
    """The operation's rows, chosen by `source.match` where that is given."""
    names, match = source.fields, source.match
    is_live = bool(source.traffic or source.langfuse)
    may_lack_ids = names.request and names.id == FieldMap().id and not (source.format or is_live)
    columns = [names.request or names.text, names.response or names.baseline]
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


def logged_columns(row: Row, names: FieldMap) -> dict[str, Any] | str:
    """What the request and the response give of a sample, by its columns' names, or why the row is left out."""
    call = logged_call(row, names)
    if call.problem or not call.response:
        return str(call.problem)
    columns: dict[str, Any] = {"haiku_output": call.response.output, "stored_model": call.model}
    if usage := call.usage:
        columns |= {name: count for name, count in asdict(usage).items() if count or "cache" not in name}
    if call.request:
        own_text = row.text(names.text) if names.text != FieldMap().text else None
        columns |= {"request": dump_request(call.request), "input_text": own_text or input_text(call.request)}
    return columns


def is_baseline(rules: Rules, served: str) -> bool:
    entry = rules.models.get(rules.baseline)
    return same_model((entry and entry.model) or rules.baseline, served) or served == rules.baseline


def refuse_envelopes(rows: Iterator[Row], names: FieldMap) -> Iterator[Row]:
    """A conversation that is mapped as the text would reach a model as one string of JSON."""
    for row in rows:
        if isinstance(value := decoded(row.get(names.text)), list | dict) and _is_conversation(value):
            raise FlashEvalError(
                f"{row.where}, field '{names.text}': this is a conversation, not a text. To replay it, map it as "
                "`source.fields.request`, and remove `source.fields.text` and the operation's `prompt`."
            )
        yield row


def _is_conversation(value: Any) -> bool:
    match value:
        case [{"role": _}, *_] | {"messages": [{"role": _}, *_]} | {"contents": [{"parts": _}, *_]}:
            return True
        case {"model": _}:
            try:
                return bool(read_request(value))
            except Unreadable:
                return False
    return False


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
