"""An operation's findings on earlier run dates, as far as they can be compared with this one's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import islice
from typing import Any

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.parity.golden.samples import GOLDEN_SET
from flash_eval_pipeline.parity.results import Results
from flash_eval_pipeline.parity.tables import OPERATION_GATES
from flash_eval_pipeline.parity.verdict.findings import Finding

MOST_DATES = 20  # so that a long history does not slow a run


@dataclass
class Trend:
    findings: dict[str, dict[date, Finding]] = field(default_factory=dict)  # by challenger, oldest first
    other_rules: set[date] = field(default_factory=set)  # left out, for some challenger or all
    unreadable: list[date] = field(default_factory=list)

    @property
    def dates(self) -> list[date]:
        return sorted({day for line in self.findings.values() for day in line})


def trend_of(results: Results, stored: Sequence[date]) -> Trend:
    """Over the latest dates up to that of `results`; `stored` are the run dates, oldest first."""
    current = results.partition
    earlier = (replace(current, run_date=day) for day in reversed(stored) if day <= current.run_date)
    latest = list(islice((each for each in earlier if each.path(OPERATION_GATES).exists()), MOST_DATES))
    trend, today = Trend({key: {} for key in results.rules.judged}), current.header(OPERATION_GATES).meta
    for partition in reversed(latest):
        try:
            gates = partition.read(OPERATION_GATES)
            # The tables' hashes also differ where one has columns that the other lacks.
            same_table = gates.meta["inputs"][GOLDEN_SET.name] == today["inputs"][GOLDEN_SET.name]
            same_samples = same_table or partition.header(GOLDEN_SET).meta["golden_hash"] == results.golden.hash
        except FlashEvalError:  # an old damaged file must not stop a new run
            trend.unreadable.append(partition.run_date)
            continue
        for row in (row for row in gates.rows if row.challenger in trend.findings):
            if same_samples and _signature(gates.meta, row.challenger) == _signature(today, row.challenger):
                trend.findings[row.challenger][partition.run_date] = Finding.model_validate_json(row.finding)
            else:
                trend.other_rules.add(partition.run_date)
    return trend


def _signature(meta: Mapping[str, Any], challenger: str) -> list[Any]:
    """What must be equal for two figures to measure the same thing."""
    rules = meta["rules"]
    requests = [rules["models"].get(key, {}) | {"price": None} for key in (rules["baseline"], challenger)]
    return [
        rules["scoring"],
        rules["baseline"],
        requests,
        rules.get("referee") if "standard" in rules["gates"] else None,
    ]
