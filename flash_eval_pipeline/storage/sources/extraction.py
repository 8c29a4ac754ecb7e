"""What every kind of source is asked, what it gives back, and the rules that choose its rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any

from flash_eval_pipeline.core.contract.sources import Source
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.limits import MAX_SAMPLE_CHARS
from flash_eval_pipeline.core.record import Record
from flash_eval_pipeline.core.spelling import in_utc
from flash_eval_pipeline.storage.files import Row

NO_TIMESTAMP = "no timestamp"


class SourceQuery(Record):
    """How rows were chosen, for the record. The window includes its start and not its end."""

    kind: str
    location: str
    filter: str = "{}"
    window_start: datetime | None = None
    window_end: datetime | None = None
    file_hash: str | None = None


@dataclass(frozen=True)
class Extraction:
    """`skipped` counts left-out rows by reason, and is complete once `rows` is exhausted."""

    rows: Iterator[Row]
    query: SourceQuery
    skipped: Counter[str]


@dataclass(frozen=True)
class Window:
    field: str
    start: datetime
    end: datetime


@dataclass(frozen=True)
class SourceRequest:
    source: Source
    until: date
    operation: str | None
    columns: Sequence[str]
    ids: frozenset[str] | None

    @cached_property
    def window(self) -> Window | None:
        days, field = self.source.window_days, self.source.fields.timestamp
        if days is None or self.ids is not None:
            return None
        if field is None:
            raise FlashEvalError(
                f"A window of {days} days needs each row's time. Name its field in `source.fields.timestamp`."
            )
        end = in_utc(self.until) + timedelta(days=1)
        since_1970 = (self.until - date(1970, 1, 1)).days
        return Window(field, end - timedelta(days=min(days, since_1970)), end)

    @property
    def needed(self) -> list[str]:
        """The fields that some row must have: a misspelt mapping would otherwise read as unknown values."""
        fields = self.source.fields
        mapped = fields.model_dump(exclude_unset=True).values()
        chosen_by = [self.window and self.window.field, self.ids is not None and fields.id]
        return list(dict.fromkeys(filter(None, [*self.columns, *mapped, *chosen_by])))

    def extraction(self, rows: Iterable[Row], skipped: Counter[str] | None = None, **query: Any) -> Extraction:
        """Those of `rows` that are of the operation, and in the window or among the ids."""
        skipped = Counter(skipped)
        if self.window:
            query |= {"window_start": self.window.start, "window_end": self.window.end}
        return Extraction(map(self._within_limit, self._chosen(rows, skipped)), SourceQuery(**query), skipped)

    def _within_limit(self, row: Row) -> Row:
        field = self.source.fields.text
        if len(row.text(field) or "") > MAX_SAMPLE_CHARS:
            raise FlashEvalError(
                f"{row.where}, field '{field}': the text is over the limit of {MAX_SAMPLE_CHARS:,} "
                "characters. Shorten it, or leave the row out with `source.filter`."
            )
        return row

    def _chosen(self, rows: Iterable[Row], skipped: Counter[str]) -> Iterator[Row]:
        fields, window, ids = self.source.fields, self.window, self.ids
        operation = self.operation and self.operation.casefold()
        for row in rows:
            if operation and fields.operation:
                own = row.text(fields.operation)
                if own is not None and own.strip().casefold() != operation:
                    continue
            if ids is not None and row.identifier(fields.id) not in ids:
                continue
            if window is None:
                yield row
            elif (moment := row.moment(window.field)) is None:
                skipped[NO_TIMESTAMP] += 1
            elif window.start <= moment < window.end:
                yield row


def extended_json(filter: dict[str, Any]) -> str:
    if not filter:
        return "{}"
    from bson import UuidRepresentation, json_util

    options = json_util.JSONOptions(uuid_representation=UuidRepresentation.STANDARD)
    return json_util.dumps(filter, json_options=options, ensure_ascii=False)
