"""What every command shares: options, exit statuses, and how errors and JSON are printed."""

import atexit
import errno
import gc
import json
from datetime import date
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from flash_eval_pipeline.core.errors import FlashEvalError, RunStopped

if TYPE_CHECKING:
    from flash_eval_pipeline.core.contract import Contract


class Exit(IntEnum):
    UNDECIDED = 1  # also interrupted, or a failed audit
    BAD_INPUT = 2
    FAIL_ON = 3


def parse_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"'{text}' is not a date. Write it as YYYY-MM-DD.") from None


def date_option(name: str, help: str) -> Any:
    return typer.Option(name, parser=parse_date, metavar="DATE", help=help)


ContractOption = Annotated[
    Path | None,
    typer.Option("--contract", metavar="FILE", help="Default: FLASH_EVAL_CONTRACT, else contract.yaml."),
]
OutputOption = Annotated[
    Path | None, typer.Option("--output", metavar="DIR", help="Use this output folder, not the contract's.")
]
OperationsOption = Annotated[
    list[str] | None, typer.Option("--operation", metavar="NAME", help="Only this operation; repeatable.")
]
StoredDateOption = Annotated[date | None, date_option("--date", "The run date. Default: the latest stored.")]
GoldenOption = Annotated[
    Path | None,
    typer.Option("--golden", metavar="FILE", help="Draw the golden sets from this file, not from the source."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def open_contract(file: Path | None, output: Path | None = None) -> "Contract":
    from flash_eval_pipeline.core.contract import load_contract

    return load_contract(file, output)


def print_json(document: dict[str, Any]) -> None:
    typer.echo(json.dumps(document, indent=2, default=str, allow_nan=False))


def tell(message: str) -> None:
    """A remark for the person at the terminal. It goes to standard error, to leave `--json` clean."""
    typer.echo(message, err=True)


@cache
def _collect_less_garbage() -> None:
    """Runs hold many long-lived rows and make few cycles. Looking for those took a third of a large run's time."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # and most of a second at exit


class FriendlyErrors(TyperGroup):
    """Turns the errors that users can mend into a short message and an exit status."""

    def invoke(self, ctx: Any) -> Any:
        _collect_less_garbage()
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            message, status = "Interrupted. The same command resumes.", Exit.UNDECIDED
        except RunStopped as error:
            message, status = str(error), Exit.UNDECIDED
        except FlashEvalError as error:
            message, status = f"Error: {error}", Exit.BAD_INPUT
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                message, status = (
                    "The disk is full. Free some space; the same command resumes.",
                    Exit.UNDECIDED,
                )
            elif error.filename:
                message, status = f"Error: {error.filename}: {error.strerror}.", Exit.BAD_INPUT
            else:
                raise
        tell(message)
        raise typer.Exit(status)
