"""`run`: the five assets for one run date."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from flash_eval_pipeline.cli.shell import (
    ContractOption,
    Exit,
    GoldenOption,
    JsonOption,
    OperationsOption,
    OutputOption,
    RunDateOption,
    date_option,
    open_contract,
    written_option,
)
from flash_eval_pipeline.core.errors import FlashEvalError, suggest

app = typer.Typer()

_DECISIONS = ("SWAP", "STAY", "CONDITIONAL")


@app.command()
def run(
    contract_file: ContractOption = None,
    golden: GoldenOption = None,
    operations: OperationsOption = None,
    run_date: RunDateOption = None,
    backfill: Annotated[bool, typer.Option("--backfill", help="Allow paid calls for a past date.")] = False,
    reuse: Annotated[date | None, date_option("--reuse", "Score this date's answers; make no calls.")] = None,
    baseline_only: Annotated[
        bool,
        typer.Option("--baseline-only", help="Only see whether the prompts reproduce production; lock nothing."),
    ] = False,
    fail_on: Annotated[
        str,
        typer.Option("--fail-on", metavar="DECISIONS", help="Exit with 3 on these, such as STAY,CONDITIONAL."),
    ] = "",
    junit: Annotated[Path | None, written_option("--junit", "FILE", "Also write JUnit XML.")] = None,
    output: OutputOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay the golden sets, score the answers and write the decision records."""
    failing = _decisions_in(fail_on)
    if baseline_only and (reuse or failing or junit):
        raise FlashEvalError("--baseline-only reaches no decision: leave out --reuse, --fail-on and --junit.")
    contract = open_contract(contract_file, output)

    from flash_eval_pipeline.cli import parity_runs
    from flash_eval_pipeline.parity.records.summary import junit_xml, result_entries
    from flash_eval_pipeline.parity.spending import Permission
    from flash_eval_pipeline.storage.atomic import write_text
    from flash_eval_pipeline.workflows.choices import chosen_operations

    names = chosen_operations(contract, operations)
    day = parity_runs.chosen_date(contract, names, run_date, resume=not (reuse or baseline_only))
    if baseline_only:
        return parity_runs.try_baseline(contract, names, day, golden, Permission(backfill), as_json)
    records = parity_runs.run_parity(contract, names, day, golden, Permission(backfill, reuse))
    parity_runs.show_results(records, as_json)
    entries = result_entries(records)
    if junit:
        write_text(junit, junit_xml(contract.id, entries, failing or {"STAY"}))
    decisions = {entry["decision"] for entry in entries}
    raise typer.Exit(Exit.UNDECIDED if None in decisions else Exit.FAIL_ON if decisions & failing else 0)


def _decisions_in(text: str) -> set[str]:
    named = set(text.upper().replace(",", " ").split())
    for unknown in named - set(_DECISIONS):
        raise FlashEvalError(f"--fail-on: '{unknown}' is not a decision. {suggest(unknown, _DECISIONS)}")
    return named
