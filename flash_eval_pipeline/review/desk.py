"""What one sitting of `flash-eval review` works on, and which records it has put out of date."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.parity.golden.frozen import freeze
from flash_eval_pipeline.parity.lock_file import Lock, read_lock
from flash_eval_pipeline.parity.people.validation import LabelSet
from flash_eval_pipeline.parity.results import Case, Results
from flash_eval_pipeline.parity.setup import DrawOptions, locked_golden_set, prepare
from flash_eval_pipeline.parity.tables import DECISION_RECORDS, Partition, stored_dates, stored_partitions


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
    def worst(self) -> list[Case]:
        """Each challenger's worst ten."""
        results = self.results
        return [case for key in results.rules.challengers for case in results.worst(key)] if results else []


@dataclass(frozen=True)
class Desk:
    contract: Contract
    reviewer: str
    tasks: dict[str, Task]
    outdated: set[str] = field(default_factory=set)  # operations whose records should be written again
    begun: set[str] = field(default_factory=set)  # those that gained only some labels, which can wait for the end


def open_desk(contract: Contract, operations: Sequence[str], reviewer: str, run_date: date | None) -> Desk:
    output, lock = contract.output_dir, read_lock(contract)
    if run_date:
        stored_partitions(output, run_date)  # refuses a date without results
    days = [run_date] if run_date else stored_dates(output)[::-1]
    tasks = {}
    for name in operations:
        partitions = (Partition(output, day, name) for day in days)
        latest = next((each for each in partitions if each.path(DECISION_RECORDS).exists()), None)
        tasks[name] = Task(_label_set(contract, lock, name), Results(latest) if latest else None)
        tasks[name].labels.validation()  # a damaged file of labels is refused before anyone starts
    return Desk(contract, reviewer, tasks)


def _label_set(contract: Contract, lock: Lock, operation: str) -> LabelSet:
    """Of the locked set, else of the draft that the first run will lock."""
    if locked := lock.operations.get(operation):
        return LabelSet(contract, operation, locked_golden_set(contract, lock, operation), locked.rules.scoring)
    setup = prepare(contract, lock, operation, DrawOptions(clock.today()))
    freeze(contract, operation, setup.golden)
    return LabelSet(contract, operation, setup.golden, setup.rules.scoring)
