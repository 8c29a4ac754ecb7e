"""CPU time that one call costs through each SDK, journal included and imports left out.

python -m benchmarks.sdk_cpu
"""

import tempfile
import time
from pathlib import Path

from benchmarks.latency import server_process
from flash_eval_pipeline_tests.llm.tools import PRICE, PROVIDERS, ask

CALLS = 1000


def main() -> None:
    with server_process(0.2) as server, tempfile.TemporaryDirectory() as folder:
        for provider in PROVIDERS:
            entry = server.entry(provider, concurrency=64, price=PRICE)
            ask(Path(folder), entry, step="imports")
            started = time.process_time()
            replies = ask(Path(folder), entry, CALLS, step=provider)
            cpu_ms = (time.process_time() - started) * 1000 / CALLS
            assert [reply.text for reply in replies] == ["ok"] * CALLS
            print(f"{provider:10} {cpu_ms:.2f} ms of CPU a call")


if __name__ == "__main__":
    main()
