"""The calls that `try` makes for 13 challengers that differ from the baseline on 15% of 1,000 rows.

python -m benchmarks.trying
"""

import argparse
import random
import tempfile
from pathlib import Path

from flash_eval_pipeline_tests.support.model_server import ModelServer
from flash_eval_pipeline_tests.support.project import live_project

CHALLENGERS = [f"cheap-{number}" for number in range(13)]
ROWS = 1000


def calls_made(seed: int) -> int:
    """With the baseline's rerun, which is not among the 13,000."""

    def reply(request) -> str:
        differs = random.Random(f"{seed} {request.model} {request.prompt}").random() < 0.15
        return "negative" if differs and request.model != "dear" else "positive"

    with ModelServer(reply) as server, tempfile.TemporaryDirectory() as folder:
        project = live_project(Path(folder), server, ROWS + 100)
        models = {key: server.entry("openai", key) for key in ["dear", *CHALLENGERS]}
        project.configure(challengers=CHALLENGERS, models=models)
        results = project.cli("try", "--sample-size", ROWS, "--json").json["results"]
        assert [each["gate"] for each in results] == ["fail"] * len(CHALLENGERS)
        return len(server.requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    for seed in range(parser.parse_args().seeds):
        calls = calls_made(seed)
        print(f"seed {seed}: {calls:,} calls, {calls / (ROWS * len(CHALLENGERS)):.1%} of {ROWS * len(CHALLENGERS):,}")


if __name__ == "__main__":
    main()
