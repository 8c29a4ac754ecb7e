"""`--help` lists the commands by the step of the work that they belong to."""

from typing import Any

from flash_eval_pipeline.cli.shell import FriendlyErrors

STEPS = {
    "1. Survey the bill": ("demo", "survey", "init", "doctor"),
    "2. Try": ("try", "aliases"),
    "3. Decide": ("freeze", "lock", "plan", "run", "review", "approve"),
    "4. Serve": ("serve",),
    "5. Watch": ("shadow", "feedback", "ui"),
    "Audit and query": ("verify", "explain", "diff", "query", "reports", "export"),
    "More": ("compare", "train", "schema"),
}


class CommandsBySteps(FriendlyErrors):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for step, names in STEPS.items():
            with formatter.section(step):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])
