"""What the speed benchmarks share: synthetic entity samples, and timing a whole process."""

import json
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

FLASH_EVAL = str(Path(sys.executable).with_name("flash-eval"))
PROMPT = "List the named entities in this news item as a JSON list of strings.\n\n"

_FIRST = ["Alder", "Birch", "Cobalt", "Delta", "Ember", "Fjord", "Garnet", "Harbor", "Indigo", "Juniper"]
_LAST = ["Bank", "Capital", "Energy", "Labs", "Mining", "Motors", "Systems", "Trust"]


@dataclass(frozen=True)
class Took:
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:7.1f} s  {self.cpu_seconds:7.1f} s CPU  {self.megabytes:6.0f} MB"


def timed(command: list[str], folder: Path) -> Took:
    with (folder / "log.txt").open("w") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{(folder / 'log.txt').read_text()[-2000:]}")
    return Took(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def entities_of(number: int) -> list[str]:
    chance = random.Random(number)
    return [f"{chance.choice(_FIRST)}{chance.randrange(50)} {chance.choice(_LAST)}" for _ in range(5)]


def answer_to(number: int) -> str:
    """One answer in ten has a wrong entity, so that tags are worked out too."""
    names = entities_of(number)
    return json.dumps([*names[:4], "Zenith Holdings"] if number % 10 == 0 else names)


def write_samples(folder: Path, count: int) -> None:
    with (folder / "golden.jsonl").open("w") as file:
        for number in range(count):
            names = entities_of(number)
            text = " ".join(f"{name} reported quarterly results above the forecasts of analysts." for name in names)
            row = {"input_id": str(number), "input_text": f"{text} #{number}", "haiku_output": names}
            file.write(json.dumps(row) + "\n")


def write_contract(folder: Path, model: dict[str, object], sample_size: int | str = "all") -> None:
    (folder / "prompt.md").write_text(PROMPT + "{{ input_text }}")
    contract = {
        "baseline": "stored",
        "challengers": ["challenger"],
        "baseline_reruns": 0,
        "models": {"challenger": model | {"price": {"input": 1, "output": 5}}},
        "source": {"path": "golden.jsonl", "sample_size": sample_size},
        "operations": {"entities": {"scorer": "entities", "prompt": "prompt.md"}},
    }
    (folder / "contract.yaml").write_text(json.dumps(contract))
