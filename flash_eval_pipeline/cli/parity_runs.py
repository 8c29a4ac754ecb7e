"""The steps of a parity run that several commands share. It is heavy to import, so they do that on use."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from flash_eval_pipeline.cli.shell import print_json, tell
from flash_eval_pipeline.cli.terminal import nearby, print_table
from flash_eval_pipeline.core import clock
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.parity.amendments import admit
from flash_eval_pipeline.parity.drift import drift_of
from flash_eval_pipeline.parity.records.details import DecisionRecord, alerts, stored_record
from flash_eval_pipeline.parity.records.documents import html_path, report_path
from flash_eval_pipeline.parity.records.summary import figures, result_entries
from flash_eval_pipeline.parity.rehearsal import rehearse_baseline
from flash_eval_pipeline.parity.results import Results
from flash_eval_pipeline.parity.setup import DrawOptions, Setup
from flash_eval_pipeline.parity.spending import Permission, check_calls, interrupted_yesterday, mark_started
from flash_eval_pipeline.parity.tables import DECISION_RECORDS, Partition
from flash_eval_pipeline.reporting import formats


def chosen_date(contract: Contract, operations: Sequence[str], given: date | None, resume: bool) -> date:
    day = given or clock.today()
    if resume and not given and (yesterday := interrupted_yesterday(contract.output_dir, operations)):
        tell(f"Resuming the unfinished run of {yesterday}. To start today's instead, pass --date {day}.")
        day = yesterday
    if not contract.start_date <= day <= clock.today():
        raise FlashEvalError(
            f"{day} is not a run date: those go from the contract's `start_date`, {contract.start_date}, "
            f"to today, {clock.today()} (UTC)."
        )
    return day


def run_parity(
    contract: Contract, operations: Sequence[str], day: date, golden: Path | None, permission: Permission
) -> list[DecisionRecord]:
    """Check every operation before the first one pays for anything, then materialize each."""
    partitions = {name: Partition(contract.output_dir, day, name) for name in operations}

    def check(setup: Setup) -> None:
        check_calls(contract, partitions[setup.operation], setup.calls, permission)

    admit(contract, operations, DrawOptions(day, golden), check)
    for partition in partitions.values():
        mark_started(partition, permission)
    reuse = permission.reuse.isoformat() if permission.reuse else None
    calls = {"model_outputs": {"backfill": permission.backfill, "reuse": reuse}}
    return _materialize(contract, list(partitions.values()), calls)


def refresh_records(contract: Contract, partitions: Sequence[Partition]) -> list[DecisionRecord]:
    """Write records again from stored results, after labels, corrected tags or an approval."""
    return _materialize(contract, partitions, {}, only=[DECISION_RECORDS.name])


def _materialize(
    contract: Contract, partitions: Sequence[Partition], config: dict[str, Any], only: list[str] | None = None
) -> list[DecisionRecord]:
    from flash_eval_pipeline.defs.assembly import assemble
    from flash_eval_pipeline.defs.instance import open_instance
    from flash_eval_pipeline.defs.launch import launch
    from flash_eval_pipeline.defs.parity import PARITY_JOB, parity_definitions
    from flash_eval_pipeline.defs.partitions import partition_key

    definitions = assemble(contract, parity_definitions(contract))
    with open_instance(contract.output_dir) as instance:
        for partition in partitions:
            reports = {DECISION_RECORDS.name: {"refresh_reports": partition == partitions[-1]}}
            key = partition_key(partition.operation, partition.run_date)
            launch(definitions, instance, PARITY_JOB, key, config | reports, only)
    return [stored_record(Results(partition)) for partition in partitions]


def show_results(records: Sequence[DecisionRecord], as_json: bool) -> None:
    for record in records:
        _tell_drift(record.results.partition)
    for warning in dict.fromkeys(warning for record in records for warning in _warnings(record)):
        tell(f"Warning: {warning}")
    if as_json:
        run_date = records[0].results.partition.run_date
        paths = {"report": report_path(records), "report_html": html_path(records)}
        return print_json({"run_date": run_date, **paths, "results": result_entries(records)})
    print(f"Report: {nearby(html_path(records))}\n")
    print_table(
        ["Operation", "Challenger", "Decision", "Why", "Flagged", "Mean delta", "Saving", "Record"],
        [
            (
                record.results.partition.operation,
                finding.challenger.key,
                finding.decision or "none",
                finding.why,
                formats.percent(finding.tally.flagged_share),
                formats.signed(finding.tally.mean_delta),
                formats.percent(finding.saving_share),
                nearby(record.results.partition.output / record.details.path),
            )
            for record in records
            for finding in record.results.findings
        ],
    )
    return None


def _tell_drift(partition: Partition) -> None:
    with suppress(FlashEvalError):  # a damaged earlier run is for `verify` to report
        if drift := drift_of(partition):
            for change in drift.changes:
                tell(f"Drift: {partition.operation} since {drift.since}: {change}")


def _warnings(record: DecisionRecord) -> list[str]:
    operation, findings = record.results.partition.operation, record.results.findings
    return [
        *(f"{operation}: {warning}" for warning in alerts(record) + record.details.warnings),
        *(f"{operation}, {each.challenger.key}: {warning}" for each in findings for warning in each.warnings),
        *(
            f"{operation}, {side.key}: {formats.count(calls, 'call')} unanswered: {reason}"
            for each in findings
            for side in (each.baseline, each.challenger)
            for reason, calls in side.diagnostics.unanswered.items()
        ),
    ]


def try_baseline(
    contract: Contract,
    operations: Sequence[str],
    day: date,
    golden: Path | None,
    permission: Permission,
    as_json: bool,
) -> None:
    tried = rehearse_baseline(contract, operations, DrawOptions(day, golden), permission)
    for each in tried:
        for reason, calls in (each.diagnostics.unanswered | each.diagnostics.unusable).items():
            tell(f"Warning: {each.operation}, {formats.count(calls, 'call')}: {reason}")
    verdicts = {"pass": "yes", "fail": "no", "open": "unknown"}
    if as_json:
        results = [
            {"operation": each.operation, "baseline": each.baseline, **figures(each.tally)}
            | {"reproduces_production": {"pass": True, "fail": False}.get(each.tally.state)}
            | {"tags": each.diagnostics.tags}
            for each in tried
        ]
        return print_json({"run_date": day, "results": results})
    for each in tried:
        if each.worst:
            rows = [
                (
                    case.sample.input_id,
                    formats.number(case.score.score),
                    *(formats.excerpt(text or "", 60) for text in (case.sample.haiku_output, case.output.output)),
                )
                for case in each.worst
            ]
            print_table(["Sample", "Score", "Stored", "Now"], rows, f"{each.operation}: furthest from production")
    print_table(
        ["Operation", "Baseline", "Reproduces production", "Flagged", "Mean delta"],
        [
            (
                each.operation,
                each.baseline,
                verdicts[each.tally.state],
                formats.percent(each.tally.flagged_share),
                formats.signed(each.tally.mean_delta),
            )
            for each in tried
        ],
    )
    return None
