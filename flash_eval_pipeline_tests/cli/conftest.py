from datetime import timedelta

import pytest

from flash_eval_pipeline.core import clock


@pytest.fixture
def travel(monkeypatch):
    """Call it with a number of days to put the product's clock that far back."""
    real = clock.now
    return lambda days_ago: monkeypatch.setattr(clock, "now", lambda: real() - timedelta(days_ago))


@pytest.fixture(scope="session")
def _dagster_home(tmp_path_factory):
    from flash_eval_pipeline.defs.instance import dagster_home
    from flash_eval_pipeline_tests.support.project import label_project

    return dagster_home(label_project(tmp_path_factory.mktemp("instance")).contract.output_dir)


@pytest.fixture
def one_instance(_dagster_home, monkeypatch):
    """Creating a Dagster instance takes longer than a small run, so tests that do not look at it share one."""
    monkeypatch.setenv("DAGSTER_HOME", str(_dagster_home))
