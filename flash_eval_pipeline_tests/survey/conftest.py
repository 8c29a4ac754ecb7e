from datetime import date

import pytest

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.survey.log import open_log
from flash_eval_pipeline.survey.operations import survey_log
from flash_eval_pipeline_tests.support.logs import write_log


@pytest.fixture
def survey_of(tmp_path, monkeypatch):
    """The survey of some rows, six days before Gemini 3.8 Flash's price doubles."""
    monkeypatch.setattr(clock, "today", lambda: date(2026, 12, 26))
    return lambda rows, **fields: survey_log(open_log(str(write_log(tmp_path / "log.jsonl.gz", rows)), fields, None))
