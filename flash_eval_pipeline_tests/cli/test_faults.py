"""Whole processes that are killed, interrupted or run side by side."""

import random
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from flash_eval_pipeline_tests.support.model_server import ModelServer, Scripted
from flash_eval_pipeline_tests.support.project import live_project

pytestmark = [pytest.mark.slow, pytest.mark.dagster_on_disk]

IN_FLIGHT = 4
FAULTS = [
    Scripted(status=429, headers={"retry-after": "0.1"}),
    Scripted(status=500),
    Scripted(status=503),
    Scripted(delay_s=4),
    Scripted(drop=True),
    Scripted(body="<html>gateway</html>"),
]
TOTALS = ("decision", "flagged", "unusable", "unanswered", "mean_score", "tags", "cost_per_call_usd")


def honest(request):
    number = int(request.prompt.split()[-1])
    text = "negative" if number % 9 == 0 else "unsure" if number % 25 == 1 else "positive"
    return Scripted(text=text, input_tokens=50 + number, output_tokens=number % 7, delay_s=0.02)


def prepared(folder, server):
    project = live_project(folder, server, samples=80, concurrency=IN_FLIGHT, timeout_s=2, max_attempts=8)
    project.configure(baseline_reruns=0)
    return project


def start(project):
    program = [Path(sys.executable).with_name("flash-eval"), "run"]
    return subprocess.Popen(
        program,
        cwd=project.folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def scores(project):
    return pd.read_parquet(project.folder / "data" / "sample_scores")[["input_id", "outcome", "score"]]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_seeded_faults_and_an_ending_leave_the_same_scores_and_decision(tmp_path, ending):
    with ModelServer(honest) as server:
        clean = prepared(tmp_path / "clean", server)
        expected = clean.cli("run", "--json").result
    attempts, answered, halfway = Counter(), [], threading.Event()

    def troubled(request):
        attempts[request.prompt] += 1
        chance = random.Random(f"{request.prompt} {attempts[request.prompt]}")
        if chance.random() < 0.2:
            return chance.choice(FAULTS)
        answered.append(request.prompt)
        if len(answered) >= 40:
            halfway.set()
        return honest(request)

    with ModelServer(troubled) as server:
        project = prepared(tmp_path / "troubled", server)
        process = start(project)
        assert halfway.wait(120)
        process.send_signal(ending)
        _, said = process.communicate(timeout=120)
        assert "Traceback" not in said and process.returncode == (-9 if ending == signal.SIGKILL else 1)
        assert not list(project.folder.glob("data/model_outputs/*/*/*.parquet"))
        resumed = project.cli("run", "--json").result
    assert 80 <= len(answered) <= 80 + IN_FLIGHT
    assert [resumed[key] for key in TOTALS] == [expected[key] for key in TOTALS]
    pd.testing.assert_frame_equal(scores(project), scores(clean))
    assert project.cli("verify").status == 0


def test_two_first_runs_at_once_pay_once(tmp_path):
    with ModelServer(honest) as server:
        project = prepared(tmp_path, server)
        processes = [start(project), start(project)]
        endings = [(process.communicate(timeout=180)[1], process.returncode) for process in processes]
    assert [status for _, status in endings] == [0, 0], endings
    assert len(server.requests) == 80
    assert project.cli("verify").status == 0
