"""Recompute a stored run from its frozen set, raw answers, rules and prices, and compare every stage."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from itertools import zip_longest
from pathlib import Path
from typing import Any

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.hashing import short
from flash_eval_pipeline.core.version import VERSION
from flash_eval_pipeline.parity.golden.frozen import read_frozen
from flash_eval_pipeline.parity.golden.samples import GOLDEN_SET, hash_samples
from flash_eval_pipeline.parity.lock_file import Lock, read_lock, version_of
from flash_eval_pipeline.parity.outputs import call_cost, score_rows
from flash_eval_pipeline.parity.people.signoff import approvals_of
from flash_eval_pipeline.parity.records.details import decision_rows, hash_record, stored_record, stored_records
from flash_eval_pipeline.parity.records.documents import render_record, render_report, report_path
from flash_eval_pipeline.parity.results import Results, gate_row, require_inputs
from flash_eval_pipeline.parity.tables import (
    DECISION_RECORDS,
    OPERATION_GATES,
    STAGES,
    GateRow,
    Partition,
    stored_partitions,
)
from flash_eval_pipeline.parity.verdict.findings import assess
from flash_eval_pipeline.storage.journal import Journal

# Sentences may be reworded by a later release; figures and decisions may not.
_WORDING = ("why", "reasons", "warnings")


@dataclass(frozen=True)
class Audit:
    operation: str
    stage: str | None = None  # where the first difference is
    difference: str | None = None


def verify_run(contract: Contract, run_date: date | None) -> tuple[date, list[Audit]]:
    """An audit of each operation stored for the date, by default the latest. No model is called."""
    output, lock = contract.output_dir, read_lock(contract)
    day = run_date or stored_partitions(output)[0].run_date
    folders = output.glob(f"*/run_date={day}/operation=*")
    names = {folder.name.removeprefix("operation=") for folder in folders if folder.parts[-3] in _STAGE_NAMES}
    partitions = [Partition(output, day, name) for name in sorted(names)] or stored_partitions(output, day)
    audits = [_Auditor(contract, lock, Results(partition)).audit() for partition in partitions]
    if not any(audit.difference for audit in audits):
        records = stored_records(output, day)
        if all(record.details.version == VERSION for record in records):
            differences = _file_differences(report_path(records), render_report(records))
            audits += [Audit("all", "report", difference) for difference in differences][:1]
    return day, audits


_STAGE_NAMES = [stage.name for stage in STAGES]


@dataclass(frozen=True)
class _Auditor:
    contract: Contract
    lock: Lock
    results: Results

    def audit(self) -> Audit:
        partition = self.results.partition
        recompute: list[Callable[[], Iterator[str]]] = [
            self._golden_set,
            self._model_outputs,
            self._sample_scores,
            self._operation_gates,
            self._decision_records,
        ]
        hashes: dict[str, str] = {}
        stage = GOLDEN_SET
        try:
            # First that every file is whole, since recomputing one stage reads the rules from a later one.
            for stage in STAGES:
                partition.read(stage)
            for stage, differences in zip(STAGES, recompute, strict=True):
                header = partition.header(stage)
                require_inputs(partition, stage, header.meta, hashes)
                hashes[stage.name] = header.hash
                if first := next(differences(), None):
                    return Audit(partition.operation, stage.name, first)
        except FlashEvalError as error:
            return Audit(partition.operation, stage.name, str(error))
        return Audit(partition.operation)

    def _golden_set(self) -> Iterator[str]:
        results = self.results
        meta, found = results.partition.header(GOLDEN_SET).meta, hash_samples(results.golden.samples)
        if found != meta["golden_hash"]:
            yield f"the samples hash to {short(found)}, but {short(meta['golden_hash'])} was frozen"
        frozen = self.contract.path(meta["file"])
        if frozen.exists() and read_frozen(frozen, found).manifest != results.golden.manifest:
            yield f"the account of the draw differs from that in {meta['file']}"

    def _model_outputs(self) -> Iterator[str]:
        results, partition = self.results, self.results.partition
        wanted = [
            (key, repeat, each.input_id) for key, repeat in results.rules.asked for each in results.golden.samples
        ]
        yield from _differences("calls", [(row.model, row.repeat, row.input_id) for row in results.outputs], wanted)
        journal = Journal.of(partition.output, "run", results.answers_date.isoformat(), partition.operation)
        paid = {
            (entry.model, entry.repeat, entry.input_id, answer.text, answer.stop, answer.usage, answer.latency_ms)
            for entry in journal.entries()
            for answer in [entry.answer]
        }
        for row in results.outputs:
            where = f"{row.model}, sample {row.input_id}"
            yield from _differences(f"{where}, cost_usd", row.cost_usd, call_cost(row.usage, results.prices[row.model]))
            stored = (row.model, row.repeat, row.input_id, row.output, row.stop, row.usage, row.latency_ms)
            if paid and row.paid_on and stored not in paid:
                yield f"{where}: this answer is not the one in {journal.path.relative_to(partition.output)}"

    def _sample_scores(self) -> Iterator[str]:
        results, golden = self.results, self.results.golden
        # Before any of the user's own code is run from the stored rules.
        locked = self.lock.operations.get(results.partition.operation)
        if locked is None or version_of(results.rules, golden.hash) not in locked.versions:
            yield "contract.lock has never held the rules and golden set that this run used"
        recomputed = score_rows(golden.samples, results.outputs, results.rules.scoring)
        yield from _differences("rows", len(results.scores), len(recomputed))
        for stored, again in zip(results.scores, recomputed, strict=True):
            if stored != again:
                yield from _differences(f"{stored.model}, sample {stored.input_id}", asdict(stored), asdict(again))

    def _operation_gates(self) -> Iterator[str]:
        results, partition = self.results, self.results.partition
        rules, stored = results.rules, partition.read(OPERATION_GATES).rows
        findings = assess(results.golden, results.outputs, results.scores, rules, results.prices, partition.run_date)
        yield from _differences("challengers", [row.challenger for row in stored], rules.challengers)
        for row, finding in zip(stored, findings, strict=True):
            yield from _differences(row.challenger, self._figures(row), self._figures(gate_row(finding, rules)))

    def _decision_records(self) -> Iterator[str]:
        results, partition = self.results, self.results.partition
        stored, details = partition.read(DECISION_RECORDS), stored_record(results).details
        recomputed = decision_rows(results.findings, details)
        yield from _differences("rows", [asdict(row) for row in stored.rows], [asdict(row) for row in recomputed])
        signed = hash_record(partition.header(OPERATION_GATES).hash, details.validation, details.corrections)
        yield from _differences("record_hash", details.record_hash, signed)
        given = approvals_of(self.contract, partition.operation, partition.run_date)
        for approval in details.approvals:
            if approval not in given or approval.record_hash != signed:
                yield f"the approval by {approval.by} is not in reviews/approvals.jsonl for these results"
        text = render_record(results, details) if details.version == VERSION else stored.meta["markdown"]
        yield from _file_differences(partition.output / details.path, text)

    def _figures(self, row: GateRow) -> dict[str, Any]:
        finding = json.loads(row.finding)
        if stored_record(self.results).details.version != VERSION:
            finding = {key: value for key, value in finding.items() if key not in _WORDING}
        return asdict(row) | {"finding": finding}


def _differences(where: str, stored: Any, recomputed: Any) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(recomputed, dict):
        for key in stored | recomputed:
            yield from _differences(f"{where}, {key}", stored.get(key), recomputed.get(key))
    elif isinstance(stored, list) and isinstance(recomputed, list) and stored != recomputed:
        for index, pair in enumerate(zip_longest(stored, recomputed)):
            yield from _differences(f"{where}[{index}]", *pair)
    elif stored != recomputed and not _nearly_equal(stored, recomputed):
        yield f"{where}: stored {stored!r}, recomputed {recomputed!r}"


def _nearly_equal(*pair: Any) -> bool:
    """The last digits of an interval depend on the machine."""
    return all(isinstance(value, float) for value in pair) and math.isclose(*pair, rel_tol=1e-9)


def _file_differences(path: Path, text: str) -> Iterator[str]:
    if not path.exists():
        yield f"{path.name} is missing"
        return
    lines: Sequence[str] = path.read_text(encoding="utf-8", errors="replace").splitlines()
    for number, (found, wanted) in enumerate(zip_longest(lines, text.splitlines()), 1):
        if found != wanted:
            yield f"{path.name} line {number}: the file has {found!r}, recomputed {wanted!r}"
