"""What `flash-eval review` works on: each operation's samples to label, and its latest results."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.parity.golden.frozen import freeze
from flash_eval_pipeline.parity.lock_file import Lock, lock_path, read_lock
from flash_eval_pipeline.parity.people.validation import LabelSet
from flash_eval_pipeline.parity.results import Case, Results
from flash_eval_pipeline.parity.setup import DrawOptions, locked_golden_set, prepare
from flash_eval_pipeline.parity.tables import (
    OPERATION_GATES,
    latest_decided,
    stored_partitions,
)


@dataclass(frozen=True)
class Task:
    """One operation: its samples to label and, once it has run, its results."""

    labels: LabelSet
    results: Results | None

    @property
    def name(self) -> str:
        return self.labels.operation

    @property
    def tags(self) -> Sequence[str]:
        """Those that a person can give. None before a run, or with the user's own scorer."""
        return self.results.scorer.tags if self.results else ()

    @cached_property
    def taggable(self) -> list[Case]:
        """The readable answers that differ from the stored ones, worst first. An unusable answer has no tags."""
        results = self.results
        cases = [case for key in results.rules.challengers for case in results.cases(key)] if results else []
        differing = (each for each in cases if each.score.outcome == "scored" and each.score.exact_score != "1")
        return sorted(differing, key=lambda each: (each.score.score, each.sample.input_id))


class Desk:
    """It follows a run or an amendment that is made while the page is open."""

    def __init__(self, contract: Contract, operations: Sequence[str], run_date: date | None = None) -> None:
        if run_date:
            stored_partitions(contract.output_dir, run_date)  # refuses a date without results
        self.contract, self._operations, self._run_date = contract, operations, run_date
        self._opened: tuple[object, dict[str, Task]] = None, {}
        for task in self.tasks.values():
            task.labels.validation()  # a damaged file of labels is refused before anyone starts

    @property
    def tasks(self) -> dict[str, Task]:
        latest = {name: latest_decided(self.contract.output_dir, name, self._run_date) for name in self._operations}
        files = [lock_path(self.contract), *(each.path(OPERATION_GATES) for each in latest.values() if each)]
        state = {file: file.stat().st_mtime_ns for file in files if file.exists()}
        if state != self._opened[0]:
            lock = read_lock(self.contract)
            results = {name: Results(each) for name, each in latest.items() if each}
            tasks = {name: Task(self._labels(lock, name), results.get(name)) for name in latest}
            self._opened = state, tasks
        return self._opened[1]

    def _labels(self, lock: Lock, operation: str) -> LabelSet:
        """Of the locked set, else of the draft that the first run will lock."""
        contract = self.contract
        if locked := lock.operations.get(operation):
            return LabelSet(contract, operation, locked_golden_set(contract, lock, operation), locked.rules.scoring)
        if drafted := self._opened[1].get(operation):
            return drafted.labels
        setup = prepare(contract, lock, operation, DrawOptions(clock.today()))
        freeze(contract, operation, setup.golden)
        return LabelSet(contract, operation, setup.golden, setup.rules.scoring)
