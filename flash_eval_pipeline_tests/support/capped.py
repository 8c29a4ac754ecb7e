import json
import subprocess
import sys

from flash_eval_pipeline_tests.support.needs import need

_SCRIPT = """
import json, re, resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_CPU, ({cpu_seconds}, {cpu_seconds}))
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
from flash_eval_pipeline.core.errors import FlashEvalError
{setup}
results = []
for path in map(Path, sys.argv[1:]):
    try:
        results.append(str({expression}))
    except FlashEvalError as error:
        results.append(str(error))
peak_kb = re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]
print(json.dumps([results, int(peak_kb) / 1024]))
"""


def run_capped(setup, expression, paths, *, megabytes, cpu_seconds=30):
    """For each `path`, the expression's value or refusal as text, under caps on CPU and memory."""
    need(sys.platform == "linux", "Linux, to measure memory")
    script = _SCRIPT.format(setup=setup, expression=expression, cpu_seconds=cpu_seconds)
    done = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    results, peak = json.loads(done.stdout)
    assert peak < megabytes
    return results
