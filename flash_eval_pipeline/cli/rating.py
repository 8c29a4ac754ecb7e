"""`review --experiment`: people rate pairs blind, on a page or in a spreadsheet."""

from pathlib import Path
from typing import TYPE_CHECKING

from flash_eval_pipeline.cli.shell import tell
from flash_eval_pipeline.core.errors import FlashEvalError

if TYPE_CHECKING:
    from flash_eval_pipeline.core.contract import Contract


def rate(
    contract: "Contract",
    experiment: str,
    rater: str,
    is_named: bool,
    sample_size: int | None,
    export: Path | None,
    import_from: Path | None,
    port: int,
    open_browser: bool,
) -> None:
    from flash_eval_pipeline.cli.experiment_runs import refresh_experiment, show_summary
    from flash_eval_pipeline.pairwise.stages import ExperimentStages
    from flash_eval_pipeline.reporting.formats import count
    from flash_eval_pipeline.review.rating import rating_app
    from flash_eval_pipeline.review.server import serve

    ratings = ExperimentStages(contract, experiment).ratings()
    if export:
        pairs = count(ratings.export_sheet(export, sample_size), "pair")
        return tell(f"Wrote {pairs} to {export}. From the top down, write a, b or tie in the column 'preferred'.")
    if import_from:
        choices = ratings.read_sheet(import_from)
        replaced = sum(choices.get(pair, earlier) != earlier for pair, earlier in ratings.choices(rater).items())
        if replaced and not is_named:
            raise FlashEvalError(
                f"{import_from.name} would replace {count(replaced, 'rating')} by {rater}. Say whose it is with --by."
            )
        new = ratings.add(choices, rater)
        tell(f"Read {count(len(choices), 'rating')} by {rater}, {new:,} of them new or changed.")
    else:
        serve(rating_app(ratings, rater, sample_size), port, open_browser, tell)
    return show_summary(contract, refresh_experiment(contract, experiment), as_json=False)
