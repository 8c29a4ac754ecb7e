import pytest

from flash_eval_pipeline.defs.instance import _SETTINGS


@pytest.fixture(autouse=True)
def _one_dagster_home(tmp_path_factory, monkeypatch):
    """Creating an instance costs more than most of these tests do."""
    home = tmp_path_factory.getbasetemp() / "pairwise-dagster"
    home.mkdir(exist_ok=True)
    (home / "dagster.yaml").write_text(_SETTINGS)
    monkeypatch.setenv("DAGSTER_HOME", str(home))
