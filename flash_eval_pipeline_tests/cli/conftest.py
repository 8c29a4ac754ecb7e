from datetime import timedelta

import pytest

from flash_eval_pipeline.core import clock


@pytest.fixture
def travel(monkeypatch):
    """Call it with a number of days to put the product's clock that far back."""
    real = clock.now
    return lambda days_ago: monkeypatch.setattr(clock, "now", lambda: real() - timedelta(days_ago))
