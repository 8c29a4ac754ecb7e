"""`plan` and `export`: the calls of a run, before and after."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flash_eval_pipeline.cli.shell import (
    ContractOption,
    GoldenOption,
    JsonOption,
    OperationsOption,
    OutputOption,
    RunDateOption,
    StoredDateOption,
    open_contract,
    print_json,
    tell,
    written_option,
)
from flash_eval_pipeline.cli.terminal import nearby, print_table, print_text
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.reporting import formats

if TYPE_CHECKING:
    from flash_eval_pipeline.parity.setup import Setup

app = typer.Typer()


@app.command()
def plan(
    operations: OperationsOption = None,
    prompt: Annotated[
        str | None, typer.Option("--prompt", metavar="INPUT_ID", help="Show this sample's exact prompts, or `first`.")
    ] = None,
    golden: GoldenOption = None,
    run_date: RunDateOption = None,
    contract_file: ContractOption = None,
    output: OutputOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what `run` would call and cost, and what is stored already. Nothing is called or written.

    For an experiment, use `compare --plan`.
    """
    from flash_eval_pipeline.cli.parity_runs import chosen_date
    from flash_eval_pipeline.llm.engine import plan_calls
    from flash_eval_pipeline.parity.amendments import unamended
    from flash_eval_pipeline.parity.misnamed import read_corrected_lock
    from flash_eval_pipeline.parity.referees.calls import expected_judge_calls
    from flash_eval_pipeline.parity.setup import DrawOptions, prepare
    from flash_eval_pipeline.parity.spending import scope_of
    from flash_eval_pipeline.parity.tables import Partition
    from flash_eval_pipeline.workflows.choices import chosen_operations

    contract = open_contract(contract_file, output)
    names = chosen_operations(contract, operations)
    lock = read_corrected_lock(contract, names)
    day = chosen_date(contract, names, run_date, resume=True)
    setups = [prepare(contract, lock, name, DrawOptions(day, golden)) for name in names]
    plans = [
        {"operation": setup.operation, **asdict(each)} | ({"judge": True} if is_judge else {})
        for setup in setups
        for scope in [scope_of(Partition(contract.output_dir, day, setup.operation))]
        for is_judge, calls in ((False, setup.calls), (True, expected_judge_calls(contract, scope, setup)))
        for each in plan_calls(contract, scope, calls)
    ]
    totals = {key: _total([each[key] for each in plans]) for key in _SUMMED}
    prompts = _prompts(setups, prompt) if prompt else []
    changes = [change for setup in setups for change in unamended(lock, setup)]
    for change in changes:
        tell(f"Warning: a run would be refused until this is amended: {change}")
    warnings = [f"{setup.operation}: {warning}" for setup in setups for warning in setup.warnings]
    for warning in warnings:
        tell(f"Warning: {warning}")
    if as_json:
        extra = {
            "budget_usd": contract.budget_usd,
            "prompts": prompts,
            "needs_amendment": changes,
            "warnings": warnings,
        }
        return print_json({"run_date": day, **totals, "models": plans, **extra})
    for each in prompts:
        system = f"[system]\n{each['system']}\n[user]\n" if each["system"] else ""
        print_text(f"--- {each['operation']}, {each['model']}, sample {each['input_id']}\n{system}{each['prompt']}\n")
    print_table(
        ["Operation", "Model", "Calls", "Stored", "To make", "Estimated cost", "At most"],
        [
            (
                each["operation"],
                each["model"] + " (judge)" * ("judge" in each),
                *((formats.usd if "usd" in key else "{:,}".format)(each[key]) for key in _SUMMED),
            )
            for each in [*plans, {"operation": "Total", "model": "", **totals}]
        ],
        f"The run of {day}" + ("" if contract.budget_usd is None else f", budget {formats.usd(contract.budget_usd)}"),
    )
    if totals["to_make"]:
        print_text("The estimate guesses an answer's length until some are stored; `max_tokens` bounds it.")
    if any(each["to_make"] and "judge" in each for each in plans):
        print_text("The judge's count takes every answer that is still to come to differ from the stored one.")


_SUMMED = ("calls", "stored", "to_make", "estimated_cost_usd", "max_cost_usd")


def _total(values: list[Any]) -> Any:
    return None if None in values else sum(values)


def _prompts(setups: list["Setup"], input_id: str) -> list[dict[str, Any]]:
    from flash_eval_pipeline.llm.formats.transcript import transcript

    found = [
        {
            "operation": setup.operation,
            "model": call.model,
            "input_id": call.input_id,
            "system": call.request.settings.system,
            "prompt": transcript(call.request),
        }
        for setup in setups
        for call in setup.calls
        if call.input_id == (setup.golden.samples[0].input_id if input_id == "first" else input_id)
        and call.request.turns
        and call.repeat == 0
    ]
    if not found:
        raise FlashEvalError(
            f"No prompt would be sent for '{input_id}': it is not in a golden set, or every answer is recorded. "
            "Try --prompt first."
        )
    return found


@app.command()
def export(
    out: Annotated[Path, written_option("--out", "DIR", "One <model>.jsonl for each model goes here.")],
    operations: OperationsOption = None,
    run_date: StoredDateOption = None,
    contract_file: ContractOption = None,
    output: OutputOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a run's answers in the format that `provider: recorded` reads."""
    from flash_eval_pipeline.llm.providers.recorded import write_recorded
    from flash_eval_pipeline.parity.outputs import answers_in
    from flash_eval_pipeline.workflows.choices import chosen_records

    records = chosen_records(open_contract(contract_file, output).output_dir, run_date, operations)
    answers = [
        (record.results.partition.operation, call, answer)
        for record in records
        for call, answer in answers_in(record.results.outputs)
    ]
    files = {call.model: out.absolute() / f"{call.model}.jsonl" for _, call, _ in answers}
    for file in files.values():
        if file.exists():
            raise FlashEvalError(f"{nearby(file)} exists already. Name another folder, or remove it.")
    for model, file in files.items():
        write_recorded(file, (row for row in answers if row[1].model == model))
    if as_json:
        return print_json({"answers": len(answers), "files": files})
    print_text(f"Wrote {formats.count(len(answers), 'answer')} to {', '.join(str(nearby(f)) for f in files.values())}.")
