import shutil
import socket
from datetime import timedelta

import pymongo
import pytest
from typer.testing import CliRunner

from flash_eval_pipeline.cli import app
from flash_eval_pipeline.core import clock
from flash_eval_pipeline_tests.support.model_server import ModelServer, Scripted
from flash_eval_pipeline_tests.support.mongod import mongod
from flash_eval_pipeline_tests.support.project import Project

pytestmark = pytest.mark.slow

STORED = {
    "entity_extraction": {"entities": [{"name": "Federal Reserve"}]},
    "sentiment_analysis": {"label": "neutral", "confidence": 0.8},
    "theme_extraction": ["interest rates"],
}


def reply(request):
    instruction = request.prompt.partition("<news>")[0].lower()
    text = '["Fed"]' if "named entities" in instruction else "neutral" if "neutral" in instruction else "interest rates"
    return Scripted(text=text, input_tokens=400, output_tokens=20, served_model=request.model)


@pytest.fixture
def project(tmp_path):
    CliRunner().invoke(app, ["init", str(tmp_path), "--eval-001"], catch_exceptions=False)
    return Project(tmp_path)


def test_the_starter_contract_from_mongodb_to_records(project, monkeypatch):
    with mongod() as uri, ModelServer(reply) as server, pymongo.MongoClient(uri) as client:
        drafts = client.app.briefing_drafts
        drafts.insert_many(
            {"operation": operation, "input_id": f"t{n}", "input_text": f"The Fed met, {n}.", "haiku_output": stored}
            | {"articles": ["a"] * (n % 3), "timestamp": clock.now() - timedelta(n % 28)}
            for operation, stored in STORED.items()
            for n in range(280)
        )
        monkeypatch.setenv("MONGODB_URI", uri)
        for key, address, provider in [
            ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "anthropic"),
            ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "google"),
        ]:
            monkeypatch.setenv(key, "sk-not-a-real-key")
            monkeypatch.setenv(address, server.entry(provider)["base_url"])
        results = project.cli("run", "--json").json["results"]
        assert len(server.requests) == 3 * 3 * 100
        assert [(each["samples"], each["flagged"], each["baseline_flagged_share"]) for each in results] == [
            (100, 0, 0)
        ] * 6
        assert results[0]["cost_per_call_usd"]["baseline"] == pytest.approx((400 * 1 + 20 * 5) / 1e6)
        record = project.read(results[0]["record"])
        assert "app.briefing_drafts" in record and "100 samples of 140 rows" in record and "10.0 calls a day" in record

        shutil.rmtree(project.folder / "golden")
        assert project.cli("lock").status == 0
        drafts.drop()
        assert project.cli("run", "--json").json["results"][0]["replayed"] == 100
        assert len(server.requests) == 900
    stored = b"".join(file.read_bytes() for file in project.folder.rglob("*") if file.is_file())
    assert b"sk-not-a-real-key" not in stored and uri.encode() not in stored


def test_an_unreachable_mongodb_is_a_short_message(project, monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MONGODB_URI", f"mongodb://reader:hunter2@127.0.0.1:{reserved.getsockname()[1]}")
        outcome = project.cli("run")
    assert outcome.status == 2 and "MONGODB_URI" in outcome.stderr and "hunter2" not in outcome.stderr
    assert not list(project.folder.rglob("*.parquet"))
