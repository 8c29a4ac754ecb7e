"""Time and peak memory of `flash-eval survey`. Target: under 500 MB at a million calls, and linear growth.

    python -m benchmarks.survey [SIZE...]

The log is gzipped, and names no operations, so they are told apart by their prompts, which is the costlier way.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from flash_eval_pipeline_tests.support.logs import mixed_log, write_log


def measure(size: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        log = write_log(Path(scratch) / "calls.jsonl.gz", mixed_log(size))
        program = "from flash_eval_pipeline.cli import app; app()"
        with subprocess.Popen([sys.executable, "-c", program, "survey", log, "--json"], stdout=subprocess.PIPE) as run:
            survey = json.load(run.stdout)
            usage = os.wait4(run.pid, 0)[2]
    assert (survey["calls"], len(survey["operations"])) == (size, 3)
    seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"{size:>9,} calls: {seconds:6.1f} s of CPU, {1e6 * seconds / size:5.0f} µs a call, {megabytes:4.0f} MB")


if __name__ == "__main__":
    for each in map(int, sys.argv[1:] or ["10_000", "100_000", "1_000_000"]):
        measure(each)
