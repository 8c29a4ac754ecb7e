import json
import os
import shutil
import signal
import socket
import sys
from urllib.request import Request, urlopen

import dagster as dg
import pytest

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.defs.instance import dagster_home, open_instance
from flash_eval_pipeline_tests.defs.tools import FLASH_EVAL, free_port, listening, live_project, started, wait_until
from flash_eval_pipeline_tests.support.browser import open_tab
from flash_eval_pipeline_tests.support.model_server import ModelServer, Scripted
from flash_eval_pipeline_tests.support.needs import REPOSITORY
from flash_eval_pipeline_tests.support.project import label_project


def test_a_port_in_use_is_explained(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = label_project(tmp_path).cli("ui", "--port", taken.getsockname()[1])
    assert outcome.status == 2
    assert "--port" in outcome.stderr


def loaded(page, port):
    """The parity job's page, once Dagster serves it."""
    wait_until(lambda: listening(port), "the web server")
    page.set_default_timeout(300_000)
    page.goto(f"http://127.0.0.1:{port}/locations/flash_eval_pipeline.definitions:defs/jobs/parity")
    return page.get_by_role("button", name="Materialize all")


def finished_run(instance, job):
    run = wait_until(lambda: [run for run in instance.get_runs(dg.RunsFilter(job_name=job)) if run.is_finished], job)
    return run[0]


@pytest.mark.slow
def test_a_partition_is_materialized_from_the_ui_and_its_record_read_there(tmp_path):
    project, port = label_project(tmp_path, wrong=2), free_port()
    shutil.copy(REPOSITORY / "workspace.yaml", tmp_path)
    environment = os.environ | {"DAGSTER_HOME": str(dagster_home(project.contract.output_dir))}
    command = [sys.executable, "-m", "dagster", "dev", "-w", "workspace.yaml", "--port", port]
    with (
        open_instance(project.contract.output_dir) as instance,
        started(command, tmp_path / "dagster.log", cwd=tmp_path, env=environment),
        open_tab() as tab,
    ):
        page, dialog = tab.page, tab.page.get_by_role("dialog")
        loaded(page, port).click()
        dialog.get_by_role("button", name="Latest").click()
        dialog.get_by_role("button", name="All", exact=True).first.click()
        dialog.get_by_role("button", name="Launch 1 run").click()
        page.get_by_text("Launched run").wait_for()
        assert finished_run(instance, "parity").is_success
        page.goto(f"http://127.0.0.1:{port}/assets/decision_records?view=events")
        page.get_by_text("Show Markdown").first.click()
        dialog.get_by_text("MSD-001: sentiment").wait_for()
        assert "2 of 60 answers" in dialog.inner_text()
        page.goto("about:blank")
        assert finished_run(instance, "reports").is_success
    assert project.cli("query", "select decision from model_comparison", "--json").json["rows"] == [
        {"decision": "SWAP"}
    ]


def ask(port, query):
    request = Request(f"http://127.0.0.1:{port}/graphql", json.dumps({"query": query}).encode())
    request.add_header("Content-Type", "application/json")
    with urlopen(request, timeout=300) as response:
        return json.load(response)["data"]


@pytest.mark.slow
def test_ui_shows_the_command_lines_runs_from_any_folder_and_stops_on_ctrl_c(tmp_path):
    project, port = label_project(tmp_path / "project"), free_port()
    assert project.cli("run", "--output", tmp_path / "else where? 100%41").status == 0
    command = [
        FLASH_EVAL,
        "ui",
        "--contract",
        "project/contract.yaml",
        "--output",
        "else where? 100%41",
        "--port",
        port,
    ]
    with started(command, tmp_path / "ui.log", cwd=tmp_path) as ui:
        wait_until(lambda: listening(port), "the web server")
        runs = ask(port, '{runsOrError(filter: {pipelineName: "parity"}) {... on Runs {results {status}}}}')
        assert runs["runsOrError"]["results"] == [{"status": "SUCCESS"}]
        daemon = '{instance {daemonHealth {daemonStatus(daemonType: "SCHEDULER") {healthy}}}}'
        wait_until(lambda: ask(port, daemon)["instance"]["daemonHealth"]["daemonStatus"]["healthy"], "the daemon")
        os.killpg(ui.pid, signal.SIGINT)  # as a terminal does
        assert ui.wait(300) == 0
        assert not listening(port)
    assert not (project.folder / "data").exists()


def launch_today(port):
    selector = 'repositoryLocationName: "flash_eval_pipeline.definitions:defs", repositoryName: "__repository__"'
    tags = f'[{{key: "dagster/partition", value: "sentiment|{clock.today()}"}}]'
    parameters = f'{{selector: {{{selector}, jobName: "parity"}}, executionMetadata: {{tags: {tags}}}}}'
    launched = ask(
        port, f"mutation {{launchRun(executionParams: {parameters}) {{... on LaunchRunSuccess {{run {{id}}}}}}}}"
    )
    query = f'{{runOrError(runId: "{launched["launchRun"]["run"]["id"]}") {{... on Run {{status}}}}}}'
    return wait_until(lambda: {ask(port, query)["runOrError"]["status"]} & {"SUCCESS", "FAILURE"}, "the run").pop()


@pytest.mark.slow
def test_while_the_ui_runs_a_corrected_key_is_used_and_each_fault_is_alerted(tmp_path, webhook):
    def reply(request):
        return Scripted("positive", status=200 if request.headers["authorization"] == "Bearer right" else 401)

    with ModelServer(reply) as server:
        project, port = live_project(tmp_path, server, api_key_env="CHEAP_KEY"), free_port()
        project.configure(webhook_env="TEAM_WEBHOOK")
        project.write(".env", "CHEAP_KEY=wrong")
        with started([FLASH_EVAL, "ui", "--port", port], tmp_path / "ui.log", cwd=tmp_path):
            wait_until(lambda: listening(port), "the web server")
            assert launch_today(port) == "FAILURE"
            project.write(".env", "CHEAP_KEY=right")
            assert launch_today(port) == "SUCCESS"
            project.configure(challengrs=[])
            assert launch_today(port) == "FAILURE"
            wait_until(lambda: any("challengrs" in text for text in webhook.texts), "the alert", 120)
    assert "60 of 60 calls went unanswered" in webhook.texts[0]
