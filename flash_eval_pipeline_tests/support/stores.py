"""Real PostgreSQL and S3 servers, empty, on free loopback ports."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from flash_eval_pipeline_tests.support.needs import need

PASSWORD = "made-up-s3cret"


@contextmanager
def postgres(*settings):
    """Yields a superuser's URL."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    need(initdb, "PostgreSQL's server programs")
    (port,) = _free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(folder, options.setdefault("user", "postgres"))
        Path(folder, "password").write_text(PASSWORD)
        create = [initdb, "-D", "data", "-U", "app", "-A", "password", "--pwfile", "password", "-E", "UTF8", "-N"]
        subprocess.run(create, check=True, capture_output=True, **options)
        serve = [Path(initdb).with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with _running([*serve, *settings], "ready to accept connections", 2, **options):
            yield f"postgresql+psycopg2://app:{PASSWORD}@127.0.0.1:{port}/postgres"


@contextmanager
def s3_server():
    """SeaweedFS. Yields the variables that lead a client to it, and to nothing else."""
    need(shutil.which("weed"), "SeaweedFS's weed on PATH")
    names = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    user = {"name": "app", "credentials": [{"accessKey": "app", "secretKey": PASSWORD}], "actions": ["Admin"]}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-master.telemetry=false", "-master.peers=none"]
        command += ["-master.volumeSizeLimitMB=16", "-volume.max=30", "-volume.minFreeSpace=0"]
        command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]
        command += [f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")]
        with _running([*command, *(f"{name}={port}" for name, port in ports.items())], "S3 API Server", 9, cwd=folder):
            yield {
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['-s3.port']}",
                "AWS_ACCESS_KEY_ID": "app",
                "AWS_SECRET_ACCESS_KEY": PASSWORD,
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_CONFIG_FILE": os.devnull,
                "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
                "NO_PROXY": "127.0.0.1",
            }


def _free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def _running(command, ready, stop_signal, **options):
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log, **options) as server:
        try:
            deadline = time.monotonic() + 180
            while ready not in (said := Path(log.name).read_text()):
                assert server.poll() is None and time.monotonic() < deadline, said[-2000:]
                time.sleep(0.1)
            yield
        finally:
            server.send_signal(stop_signal)
