"""What a release stored opens, whole, in every later one.

Each folder in releases/ is a project as one format version wrote it, against a scripted server that is long gone:
12 samples of which the challenger missed one, ten labels, an amendment, an approval, an experiment of three pairs
that `dear` won and a script rated as ties, and two live calls of which one was acknowledged.
"""

import shutil
from pathlib import Path

import pytest

from flash_eval_pipeline.training.export import CARD, Card, export_folder
from flash_eval_pipeline_tests.support.project import Project


@pytest.fixture(params=sorted((Path(__file__).parent / "releases").iterdir()), ids=lambda folder: folder.name)
def project(request, tmp_path):
    return Project(Path(shutil.copytree(request.param, tmp_path / "project")))


def test_its_run_verifies_and_is_not_paid_for_again(project):
    audit = project.cli("verify", "--json")
    assert audit.json["verified"], audit.json
    result = project.cli("run", "--date", audit.json["run_date"], "--json").result
    assert (result["decision"], result["flagged"], result["replayed"]) == ("SWAP", 1, 12)
    assert (result["validation"], result["approved"]) == ("trustworthy", True)
    assert "One in ten may differ" in project.read(result["record"])


def test_its_experiment_ratings_traffic_and_export_open(project):
    assert project.cli("compare", "--experiment", "trial", "--json").json["wins_b"] == 3
    ratings = project.cli("query", "select human_preferred from eval_comparisons", "--json").json["rows"]
    assert ratings == [{"human_preferred": "tie"}] * 3
    assert project.cli("feedback", "metrics", "--json").json["overall"]["engagement_rate"] == 0.5
    assert Card.read(export_folder(project.contract) / CARD).format_version == 1
