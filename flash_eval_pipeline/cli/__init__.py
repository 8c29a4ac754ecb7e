"""The `flash-eval` command. Modules here import their work on use, so that `--help` answers at once."""

import typer

from flash_eval_pipeline.cli.shell import FriendlyErrors

app = typer.Typer(
    cls=FriendlyErrors,
    help="Decide, operation by operation, whether a cheaper model can replace the one in production.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
