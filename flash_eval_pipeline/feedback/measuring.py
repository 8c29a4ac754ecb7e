"""From the traffic log to the two tables of metrics, and from those to one document."""

from dataclasses import asdict, dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.feedback.effects import phases
from flash_eval_pipeline.feedback.facts import Facts
from flash_eval_pipeline.feedback.metrics import oddities, product_metrics
from flash_eval_pipeline.feedback.tables import EXPERIMENT_EFFECTS, GRAINS, PRODUCT_METRICS, Effect, Metrics
from flash_eval_pipeline.storage.interactions import Traffic

_COMPARISON = (
    *("experiment_id", "weights", "first_day", "last_day", "split_p"),
    *("control", "arm", "control_users", "arm_users"),
)


@dataclass(frozen=True)
class Measured:
    metrics: list[Metrics]
    effects: list[Effect]
    warnings: list[str]

    def store(self, output: Path) -> None:
        """No history is kept: the log is the record, and it only grows."""
        PRODUCT_METRICS.write_file(PRODUCT_METRICS.path(output, {}), self.metrics, {"warnings": self.warnings})
        EXPERIMENT_EFFECTS.write_file(EXPERIMENT_EFFECTS.path(output, {}), self.effects, {})

    @classmethod
    def stored(cls, output: Path) -> "Measured":
        metrics = PRODUCT_METRICS.read(output, {})
        return cls(metrics.rows, EXPERIMENT_EFFECTS.read(output, {}).rows, metrics.meta["warnings"])

    def document(self) -> dict[str, Any]:
        groups = {grain: [_group(row) for row in self.metrics if row.grain == grain] for grain in GRAINS}
        (overall,), detail = groups.pop("overall"), groups.pop("detail")
        experiments = [
            dict(zip(_COMPARISON, key, strict=True)) | {"metrics": {row.metric: _difference(row) for row in rows}}
            for key, rows in groupby(self.effects, attrgetter(*_COMPARISON))
        ]
        by = {f"by_{grain}": rows for grain, rows in groups.items()}
        return {"overall": overall, **by, "detail": detail, "experiments": experiments, "warnings": self.warnings}


def measure(contract: Contract) -> tuple[Measured, Facts]:
    traffic = Traffic(contract.output_dir)
    facts = Facts(traffic, contract.experiments)
    effects: list[Effect] = []
    warnings: list[str] = []
    for phase in phases(contract, facts):
        effects += phase.effects()
        warnings += phase.warnings()
    warnings += oddities(facts.frame, traffic.unmatched_feedback)
    return Measured(product_metrics(facts.frame), effects, warnings), facts


def _group(row: Metrics) -> dict[str, Any]:
    unused = {"grain", *GRAINS["detail"]} - set(GRAINS[row.grain])
    return {name: value for name, value in asdict(row).items() if name not in unused}


def _difference(row: Effect) -> dict[str, Any]:
    interval = None if row.low is None else [row.low, row.high]
    return {"control": row.control_value, "arm": row.arm_value, "difference": row.difference, "interval": interval}
