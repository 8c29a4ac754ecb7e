import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager

from flash_eval_pipeline_tests.support.needs import need


@contextmanager
def mongod(*options):
    """A real, empty MongoDB server on a free loopback port. Yields its URI."""
    need(shutil.which("mongod"), "mongod on PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command = ["mongod", "--dbpath", folder, "--bind_ip", "127.0.0.1", "--port", str(port)]
        command += ["--nounixsocket", "--wiredTigerCacheSizeGB", "0.25", *options]
        with subprocess.Popen(command, stdout=log, stderr=log) as server:
            try:
                _wait_for(server, port, log)
                yield f"mongodb://127.0.0.1:{port}"
            finally:
                server.kill()


def _wait_for(server, port, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as attempt:
            if attempt.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    log.seek(0)
    raise RuntimeError(f"mongod did not start:\n{log.read()[-2000:]}")
