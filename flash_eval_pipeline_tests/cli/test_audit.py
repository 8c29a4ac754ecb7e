import shutil
from dataclasses import replace
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.parity.golden.samples import GOLDEN_SET
from flash_eval_pipeline.parity.tables import (
    DECISION_RECORDS,
    MODEL_OUTPUTS,
    OPERATION_GATES,
    SAMPLE_SCORES,
    STAGES,
    Partition,
)
from flash_eval_pipeline_tests.support.model_server import ModelServer
from flash_eval_pipeline_tests.support.project import Project, label_project, live_project

pytestmark = pytest.mark.usefixtures("one_instance")

FORGERIES = [
    (GOLDEN_SET, "haiku_output", "negative"),
    (MODEL_OUTPUTS, "output", "neutral"),
    (SAMPLE_SCORES, "score", 50.0),
    (OPERATION_GATES, "flagged", 0),
    (DECISION_RECORDS, "decision", "SWAP"),
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with ModelServer(lambda request: "negative" if request.prompt.endswith("0") else "positive") as server:
        project = live_project(tmp_path_factory.mktemp("original"), server)
        assert project.cli("run", "--json").result["decision"] == "STAY"
    return project


@pytest.fixture
def project(original, tmp_path):
    """Moved to another folder, with its server and its source gone."""
    shutil.copytree(original.folder, tmp_path / "moved", ignore=shutil.ignore_patterns("dagster", "golden.jsonl"))
    return Project(tmp_path / "moved")


def partition_of(project):
    (folder,) = project.folder.glob("data/golden_set/run_date=*")
    return Partition(project.folder / "data", date.fromisoformat(folder.name[-10:]), "sentiment")


def first_difference(project):
    outcome = project.cli("verify", "--json")
    assert (outcome.status, outcome.json["verified"]) == (1, False)
    return outcome.json["operations"][-1]


def test_an_untouched_run_verifies_after_moving_and_after_an_amendment(project):
    project.configure(gates={"max_flagged_share": 0.5})
    project.cli("lock", "--amend", "softer")
    outcome = project.cli("verify")
    assert outcome.status == 0 and "is verified" in outcome.stdout


@pytest.mark.parametrize(("table", "column", "value"), FORGERIES)
def test_an_edited_file_is_caught(project, table, column, value):
    path = partition_of(project).path(table)
    arrow = pq.ParquetFile(path).read()
    field = arrow.schema.field(column)
    edited = pa.array([value, *arrow[column].to_pylist()[1:]], field.type)
    pq.write_table(arrow.set_column(arrow.schema.get_field_index(column), field, edited), path)
    found = first_difference(project)
    assert found["stage"] == table.name and "does not match its hash" in found["difference"]


@pytest.mark.parametrize(("table", "column", "value"), FORGERIES)
def test_a_forger_who_mends_every_hash_is_caught_by_recomputing(project, table, column, value):
    partition, hashes = partition_of(project), {}
    for stage in STAGES:
        stored = partition.read(stage)
        if stage is table:
            stored.rows[0] = replace(stored.rows[0], **{column: value})
        meta = stored.meta | ({"inputs": dict(hashes)} if hashes else {})
        hashes[stage.name] = stage.write(partition.output, partition.keys, stored.rows, meta, stored.run_id).hash
    assert first_difference(project)["stage"] == table.name


@pytest.mark.parametrize(("name", "stage"), [("MSD-001-sentiment.md", "decision_records"), ("EVAL*.md", "report")])
def test_an_edited_record_is_caught_with_its_line(project, name, stage):
    (file,) = project.folder.glob(f"data/records/*/{name}")
    file.write_text(file.read_text().replace("STAY", "SWAP"))
    found = first_difference(project)
    assert found["stage"] == stage and "line" in found["difference"] and "SWAP" in found["difference"]


def test_a_missing_or_truncated_file_is_named(project):
    path = partition_of(project).path(SAMPLE_SCORES)
    path.write_bytes(path.read_bytes()[:100])
    assert str(path) in first_difference(project)["difference"]
    assert project.cli("approve").status == 2
    path.unlink()
    assert first_difference(project)["stage"] == "sample_scores"


def test_explain_follows_one_sample(project):
    (trail,) = project.cli("explain", "s010", "--json").json["operations"]
    answer = trail["answers"][-1]
    assert (trail["source"]["location"], trail["sample"]["haiku_output"]) == ("golden.jsonl", "positive")
    assert (answer["prompt"], answer["output"], answer["tags"]) == ("Rate: story 10", "negative", ["polarity_flip"])
    assert answer["verdict"]["decision"] == "STAY"
    assert "0.0, flagged" in project.cli("explain", "s010").stdout
    assert project.cli("explain", "nobody").status == 2


def test_an_approval_holds_until_the_results_change(tmp_path):
    project = label_project(tmp_path)
    path = project.cli("run", "--json").result["record"]
    assert "**Draft**" in project.read(path)
    assert project.cli("approve", "--by", "Ada").status == 0
    assert "**Approved** by Ada" in project.read(path)
    assert project.cli("run", "--json").result["approved"]
    assert project.cli("verify").status == 0
    label_project(tmp_path, wrong=1)
    assert not project.cli("run", "--json").result["approved"]
    assert "approved before its results changed" in project.read(path)
    assert project.cli("approve", "--by", "").status == 2
    project.configure(gates={"min_savings": 0.6})
    project.cli("lock", "--amend", "switching is dear")
    assert "amended after" in project.cli("approve").stderr


def test_diff_names_what_changed_between_two_dates(tmp_path):
    project = label_project(tmp_path)
    project.cli("run", "--date", clock.today() - timedelta(7))
    assert project.cli("diff").status == 2
    label_project(tmp_path, wrong=7)
    project.write("cheap.jsonl", project.read("cheap.jsonl").replace('"output"', '"served_model": "v2", "output"'))
    project.configure(gates={"min_savings": 0.2})
    project.cli("lock", "--amend", "dearer to switch")
    assert "the decision changed from SWAP to STAY" in project.cli("run").stderr
    (changes,) = project.cli("diff", "--json").json["operations"]
    assert (changes["inputs"], changes["rules"]) == ([], ["gates.min_savings: 0.1 -> 0.2"])
    assert changes["served"] == ['cheap: not set -> "v2"']
    assert {'cheap.decision: "SWAP" -> "STAY"', "cheap.flagged: 0 -> 7"} < set(changes["results"])
    assert "7 samples newly flagged" in project.cli("diff").stdout
