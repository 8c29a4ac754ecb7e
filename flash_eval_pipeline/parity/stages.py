"""The five stages of a parity run. Each checks that its inputs are current, then stores one table."""

from dataclasses import dataclass
from typing import Any, TypeVar

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.llm.engine import answer_calls
from flash_eval_pipeline.llm.pricing import price_schedule
from flash_eval_pipeline.parity.amendments import admit, locked_rules, note_attempts
from flash_eval_pipeline.parity.gate_rows import gate_rows
from flash_eval_pipeline.parity.golden.frozen import file_name, meta_of
from flash_eval_pipeline.parity.golden.samples import GOLDEN_SET, Sample
from flash_eval_pipeline.parity.lock_file import changes
from flash_eval_pipeline.parity.outputs import output_rows, score_rows
from flash_eval_pipeline.parity.prompts import build_calls
from flash_eval_pipeline.parity.records.details import compile_details, decision_rows
from flash_eval_pipeline.parity.records.documents import render_record
from flash_eval_pipeline.parity.results import Results, inputs_of
from flash_eval_pipeline.parity.rules import Rules
from flash_eval_pipeline.parity.setup import DrawOptions
from flash_eval_pipeline.parity.spending import Permission, check_calls, mark_finished, mark_started, scope_of
from flash_eval_pipeline.parity.tables import (
    DECISION_RECORDS,
    MODEL_OUTPUTS,
    OPERATION_GATES,
    SAMPLE_SCORES,
    STAGES,
    DecisionRow,
    GateRow,
    Output,
    Partition,
    Score,
)
from flash_eval_pipeline.parity.tries import note_tries
from flash_eval_pipeline.parity.verdict.findings import assess
from flash_eval_pipeline.storage.atomic import exclusive, write_text
from flash_eval_pipeline.storage.tables import Stored, Table

Row = TypeVar("Row")


@dataclass(frozen=True)
class Stages:
    contract: Contract
    partition: Partition
    run_id: str | None = None

    def golden_set(self) -> Stored[Sample]:
        """Pin the locked set, which the first run draws and locks."""
        operation = self.partition.operation
        (setup,) = admit(self.contract, [operation], DrawOptions(self.partition.run_date), lambda ready: ready.calls)
        meta = meta_of(setup.golden) | {"file": file_name(operation, setup.golden)}
        return self._store(GOLDEN_SET, setup.golden.samples, meta)

    def model_outputs(self, permission: Permission) -> Stored[Output]:
        contract, partition = self.contract, self.partition
        rules, inputs = self._current(MODEL_OUTPUTS)
        golden = Results(partition).golden
        calls = build_calls(partition.operation, rules, golden.samples)
        check_calls(contract, partition, calls, permission)
        prices = {key: price_schedule(contract.models[key], partition.run_date) for key in rules.models}
        scope = scope_of(partition, permission.reuse)
        note_attempts(contract, partition.operation, rules, golden.hash)
        mark_started(partition, permission)
        replies = answer_calls(contract, scope, calls, stored_only=permission.reuse is not None)
        meta = {
            "inputs": inputs,
            "rules": _rules_behind(MODEL_OUTPUTS, rules),
            "answers_date": scope.name,
            "prices": {key: price and price.model_dump(mode="json") for key, price in prices.items()},
        }
        return self._store(MODEL_OUTPUTS, output_rows(calls, replies, rules, prices, scope.priced_on), meta)

    def sample_scores(self) -> Stored[Score]:
        rules, inputs = self._current(SAMPLE_SCORES)
        results = Results(self.partition)
        rows = score_rows(results.golden.samples, results.outputs, rules.scoring)
        return self._store(SAMPLE_SCORES, rows, {"inputs": inputs, "rules": _rules_behind(SAMPLE_SCORES, rules)})

    def operation_gates(self) -> Stored[GateRow]:
        rules, inputs = self._current(OPERATION_GATES)
        results = Results(self.partition)
        findings = assess(
            results.golden, results.outputs, results.scores, rules, results.prices, self.partition.run_date
        )
        meta = {"inputs": inputs, "rules": rules.model_dump(mode="json", exclude_defaults=True)}
        return self._store(OPERATION_GATES, gate_rows(self.partition, findings, rules, meta), meta)

    def decision_records(self) -> Stored[DecisionRow]:
        """A view of stored results, so it can be written again after labels, approvals or amendments."""
        partition = self.partition
        with exclusive(partition.output, f"records-{partition.run_date}"):
            inputs, results = inputs_of(partition, DECISION_RECORDS), Results(partition)
            note_tries(self.contract, results)
            details = compile_details(self.contract, results)
            markdown = render_record(results, details)
            meta = {"inputs": inputs, "dossier": details.model_dump(mode="json"), "markdown": markdown}
            record = partition.output / details.path
            write_text(record, markdown)
            for renumbered in set(record.parent.glob(f"MSD-???-{partition.operation}.md")) - {record}:
                renumbered.unlink()
            stored = self._store(DECISION_RECORDS, decision_rows(results.findings, details), meta)
        awaits_answers = any(each.decision is None and each.tally.unanswered for each in results.findings)
        # One more try after midnight; beyond that, a lasting fault must not keep every run a day behind.
        if not awaits_answers or partition.run_date < clock.today():
            mark_finished(partition)
        return stored

    def _current(self, table: Table[Any]) -> tuple[Rules, dict[str, str]]:
        """The locked rules and the hashes of the stages before `table`, which must have followed those rules."""
        rules, golden_hash = locked_rules(self.contract, self.partition.operation)
        inputs = inputs_of(self.partition, table)
        for stage in STAGES[: STAGES.index(table)]:
            meta = self.partition.header(stage).meta
            if stage is GOLDEN_SET:
                outdated = list(changes("golden_hash", meta["golden_hash"], golden_hash))
            else:
                outdated = list(changes("rules", meta["rules"], _rules_behind(stage, rules)))
            if outdated:
                raise FlashEvalError(
                    f"{stage.name} of {self.partition} is out of date ({outdated[0]}). Materialize it again."
                )
        return rules, inputs

    def _store(self, table: Table[Row], rows: list[Row], meta: dict[str, Any]) -> Stored[Row]:
        header = table.write(self.partition.output, self.partition.keys, rows, meta, self.run_id)
        return Stored(**vars(header), rows=rows)


def _rules_behind(table: Table[Any], rules: Rules) -> dict[str, Any]:
    parts = {"scoring"} if table is SAMPLE_SCORES else {"baseline", "baseline_reruns", "challengers", "models"}
    return rules.model_dump(mode="json", include=parts, exclude_defaults=True)
