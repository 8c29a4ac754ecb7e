"""`feedback`: live interactions, and the product metrics over them."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from flash_eval_pipeline.cli.shell import ContractOption, JsonOption, OutputOption, open_contract, print_json

app = typer.Typer(help="Live interactions: import them, see the product metrics, erase a user.", no_args_is_help=True)


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="JSON Lines, JSON, CSV, Parquet or xlsx.")],
    contract_file: ContractOption = None,
    output: OutputOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a file's interactions to the log. Importing the same rows again changes nothing."""
    from flash_eval_pipeline.feedback.importing import import_file

    counts = import_file(open_contract(file=contract_file, output=output), file)
    if as_json:
        return print_json(asdict(counts))
    typer.echo(f"{counts.added:,} added, {counts.updated:,} with new feedback, {counts.unchanged:,} known already.")
    if counts.erased:
        typer.echo(f"{counts.erased:,} left out, since their users were erased.")
    if counts.without_text:
        typer.echo(f"{counts.without_text:,} stored without a `prompt` or an `output`: they count in metrics only.")
    return None
