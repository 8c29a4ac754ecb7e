"""`try`: a scratch run on rows outside the golden set."""

from typing import Annotated

import typer

from flash_eval_pipeline.cli.shell import (
    ContractOption,
    Exit,
    JsonOption,
    OperationsOption,
    OutputOption,
    open_contract,
)

app = typer.Typer()


@app.command("try")
def try_out(
    operations: OperationsOption = None,
    challengers: Annotated[
        list[str] | None,
        typer.Option("--challenger", metavar="KEY", help="Only this model, even if it is no challenger; repeatable."),
    ] = None,
    sample_size: Annotated[
        int, typer.Option("--sample-size", metavar="N", min=1, help="At most so many rows. Default: 200.")
    ] = 200,
    go_on: Annotated[bool, typer.Option("--go-on", help="Use every row, even once a gate is clear.")] = False,
    contract_file: ContractOption = None,
    output: OutputOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try challengers and prompt edits on rows outside the golden set. Nothing is locked or decided."""
    contract = open_contract(contract_file, output)

    from flash_eval_pipeline.cli.tried import show_tried
    from flash_eval_pipeline.parity.development.trial import DevelopmentRun
    from flash_eval_pipeline.workflows.choices import chosen_operations

    trials = [
        DevelopmentRun(contract, name, challengers or [], sample_size)
        for name in chosen_operations(contract, operations)
    ]
    tried = [each for trial in trials for each in trial.run(go_on)]
    show_tried(trials, tried, as_json)
    raise typer.Exit(Exit.UNDECIDED if any(each.is_stuck for each in tried) else 0)
