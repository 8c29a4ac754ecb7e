"""The same samples in Inspect AI, with its own F1 scorer, its cache on and its display off."""

import json
import os
import sys
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import f1
from inspect_ai.solver import generate

url, in_flight, prompt = sys.argv[1:]
os.environ |= {
    "LOOPBACK_BASE_URL": url,
    "LOOPBACK_API_KEY": "unused",
    "INSPECT_CACHE_DIR": str(Path("cache").absolute()),
}
rows = map(json.loads, Path("golden.jsonl").read_text().splitlines())
samples = [
    Sample(prompt + row["input_text"], target=json.dumps(row["haiku_output"]), id=row["input_id"]) for row in rows
]
task = Task(dataset=samples, solver=generate(cache=True), scorer=f1())
(log,) = eval(task, model="openai-api/loopback/m", max_connections=int(in_flight), display="none")
sys.exit(log.status != "success")
