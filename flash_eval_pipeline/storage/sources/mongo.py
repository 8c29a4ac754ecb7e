"""Production rows from a MongoDB collection, which is only ever read."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from pymongo.collection import Collection

from flash_eval_pipeline.core.contract.sources import Mongo
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.storage.files import Row
from flash_eval_pipeline.storage.files.columns import field_names, missing_column, require_columns
from flash_eval_pipeline.storage.files.nested import check_depth
from flash_eval_pipeline.storage.sources import mongo_query
from flash_eval_pipeline.storage.sources.extraction import NO_TIMESTAMP, Extraction, SourceRequest, extended_json
from flash_eval_pipeline.storage.sources.mongo_client import connect

_NEWEST_FIRST = [("_id", -1)]
_LOOKED_AT = 50


def read_mongo(mongo: Mongo, request: SourceRequest) -> Extraction:
    mongo_query.refuse_code(request.source.filter)
    skipped: Counter[str] = Counter()
    with connect(mongo) as collection:
        stored = request.as_stored(lambda field: field in (collection.find_one(sort=_NEWEST_FIRST) or ()))
        clauses = mongo_query.chosen(stored)
        _require_fields(collection, stored)
        if window := stored.window:
            undated = mongo_query.all_of([*clauses, {window.field: None}])
            skipped += {NO_TIMESTAMP: collection.count_documents(undated)}
            not_a_date = mongo_query.all_of([*clauses, mongo_query.not_a_date(window.field)])
            clauses.append(mongo_query.within(window, only_dates=collection.find_one(not_a_date) is None))
        location = collection.full_name
    query = mongo_query.all_of(clauses)
    rows = request.calls(_rows(mongo, query))
    if request.source.format:
        rows = require_columns(rows, request.needed, location)
    return request.extraction(rows, skipped, kind="mongo", location=location, filter=extended_json(query))


def _rows(mongo: Mongo, query: dict[str, Any]) -> Iterator[Row]:
    with connect(mongo) as collection, collection.find(query) as cursor:
        for document in cursor:
            row = _row(collection, document)
            try:
                check_depth(document)
            except ValueError as error:
                raise FlashEvalError(f"{row.where}: {error}.") from None
            yield row


def _row(collection: Collection[dict[str, Any]], document: dict[str, Any]) -> Row:
    return Row(document, f"{collection.full_name} document {document.get('_id')}")


def _require_fields(collection: Collection[dict[str, Any]], request: SourceRequest) -> None:
    newest = [_row(collection, found) for found in collection.find(sort=_NEWEST_FIRST, limit=_LOOKED_AT)]
    # The server chooses rows by these, and knows a name only as it is spelt there.
    exact = (request.window and request.window.field, request.ids is not None and request.source.fields.id)
    for field in request.needed if newest else ():
        if field not in exact and any(row.has(field) for row in newest):
            continue
        if collection.find_one({field: {"$exists": True}}, sort=_NEWEST_FIRST) is None:
            names = dict.fromkeys(name for row in newest for name in field_names(row))
            raise missing_column(collection.full_name, field, list(names))
