"""The one place that asks for the time. Call it as `clock.now()`, so that tests can move it."""

from datetime import UTC, date, datetime


def now() -> datetime:
    return datetime.now(UTC)


def today() -> date:
    return now().date()
