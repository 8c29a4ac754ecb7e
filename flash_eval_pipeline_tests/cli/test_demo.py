"""The demo's decisions, checked against plain counts of its own files."""

import gzip
import json
import re
from types import SimpleNamespace

import pytest
import yaml
from typer.testing import CliRunner

from flash_eval_pipeline.cli import app
from flash_eval_pipeline_tests.support.needs import REPOSITORY
from flash_eval_pipeline_tests.support.project import Project

pytestmark = pytest.mark.dagster_on_disk

DEMO = REPOSITORY / "flash_eval_pipeline/projects/demo"
LOG = [json.loads(line) for line in gzip.decompress((DEMO / "log.jsonl.gz").read_bytes()).splitlines()]
SMALL = {
    row["input_id"]: row for row in map(json.loads, (DEMO / "recorded/smollm2-360m.jsonl").read_text().splitlines())
}


def run_demo(*words):
    outcome = CliRunner().invoke(app, ["demo", *map(str, words)], catch_exceptions=False)
    assert outcome.exit_code == 0
    return outcome


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    story, results = run_demo(folder).output, json.loads(run_demo(folder, "--json").stdout)["results"]
    by_key = {(each["operation"], each["challenger"]): each for each in results}
    return SimpleNamespace(folder=folder, story=story, results=by_key)


def test_the_demo_shows_a_swap_a_certified_cascade_and_a_stay(demo):
    assert {key: each["decision"] for key, each in demo.results.items()} == {
        ("order_details", "smollm2-360m"): "SWAP",
        ("review_sentiment", "smollm2-360m"): "SWAP",
        ("review_sentiment", "cascade"): "SWAP",
        ("search_department", "smollm2-360m"): "STAY",
        ("search_department", "cascade"): "STAY",
    }
    cascade = demo.results["review_sentiment", "cascade"]
    assert cascade["flagged_interval"][1] <= 0.05 and 0.1 <= cascade["saving_share"] < cascade["moved_share"]
    for (operation, challenger), each in demo.results.items():
        assert re.search(rf"{operation} +{challenger} +{each['decision']} +{each['flagged_share']:.1%}", demo.story)
    assert "model-written" in demo.story and "report.html" in demo.story


def test_the_readme_shows_the_demos_own_figures(demo):
    (table,) = re.findall(r"```text\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)
    printed = [line.split()[:6] for line in demo.story.splitlines()]
    rows = [line.split() for line in table.splitlines()[1:]]
    assert len(rows) == 3 and all(row in printed for row in rows)


def test_the_flags_are_the_answers_that_differ(demo):
    for name, operation in yaml.safe_load((DEMO / "contract.yaml").read_text())["operations"].items():
        read = str.strip if "labels" in operation else json.loads
        pairs = [
            (read(row["response"]["choices"][0]["message"]["content"]), read(SMALL[row["id"]]["output"]))
            for row in LOG
            if row["operation"] == name
        ]
        differ = [large != small for large, small in pairs if large in operation.get("labels", [large])]
        result = demo.results[name, "smollm2-360m"]
        assert (result["samples"], result["flagged"], result["unanswered"]) == (len(differ), sum(differ), 0)


def test_the_demo_verifies_and_names_its_models(demo):
    assert Project(demo.folder).cli("verify").status == 0
    (experiment,) = demo.folder.glob("data/experiments/*/demo_ambient/summary.md")
    assert "SmolLM2-1.7B" in experiment.read_text()
    records = [record.read_text() for record in demo.folder.glob("data/records/*/MSD-*.md")]
    assert len(records) == 3
    for text in records:
        assert "SmolLM2-360M" in text and "example price" in text and not re.search("haiku|gemini", text, re.I)


def test_every_input_of_the_recording_script_is_in_the_log():
    files = (REPOSITORY / "examples/record_demo/inputs").iterdir()
    inputs = [(file.stem, line) for file in files for line in file.read_text().splitlines()]
    assert sorted(inputs) == sorted((row["operation"], row["request"]["messages"][-1]["content"]) for row in LOG)
    assert len(set(inputs)) == len(inputs) == len(SMALL)
