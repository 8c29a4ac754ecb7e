"""Real data sets whose figures were worked out independently of this code."""

import shutil

import pytest

from flash_eval_pipeline_tests.support.needs import shared
from flash_eval_pipeline_tests.support.project import Project


def run_case(name, folder):
    for file in shared(f"cases/{name}").iterdir():
        shutil.copyfile(file, folder / file.name)
    outcome = Project(folder).cli("run", "--json")
    assert outcome.status == 0
    assert Project(folder).cli("verify").status == 0
    return outcome.json["results"]


def test_complaints(tmp_path):
    flash, lite = run_case("complaints", tmp_path)
    assert (flash["flagged"], flash["mean_score"], flash["decision"]) == (156, 84.4, "STAY")
    assert flash["latency_ms"]["challenger"] == pytest.approx({"p50": 667.75, "p95": 825.71}, abs=0.006)
    assert flash["latency_ms"]["baseline"] == pytest.approx({"p50": 1828.5, "p95": 2345.96}, abs=0.006)
    assert (lite["flagged"], lite["unusable"]) == (152, 1)
    assert flash["cost_per_call_usd"] == {"baseline": None, "challenger": None}


def test_crypto_sentiment(tmp_path):
    (result,) = run_case("crypto-sentiment", tmp_path)
    assert (result["flagged"], result["mean_score"], result["decision"]) == (256, 74.4, "STAY")
    assert result["tags"] == {"polarity_flip": 90, "neutral_misclassification": 166}


def test_finentity(tmp_path):
    (result,) = run_case("finentity", tmp_path)
    assert (result["flagged"], round(result["mean_score"], 3), result["decision"]) == (93, 77.311, "STAY")


def test_claims(tmp_path):
    (result,) = run_case("claims", tmp_path)
    assert (result["flagged"], result["fields"]) == (77, {"description": 77, "handler": 77})


@pytest.mark.slow
def test_the_claims_fields_reach_the_marts(tmp_path):
    run_case("claims", tmp_path)
    project = Project(tmp_path)
    assert project.cli("reports").status == 0
    rows = project.cli("query", "select name, answers from differences order by name", "--json").json["rows"]
    assert rows == [{"name": "description", "answers": 77}, {"name": "handler", "answers": 77}]
