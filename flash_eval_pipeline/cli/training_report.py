"""The work of `train compare`: a pairwise experiment, and what it says about the gap to the ceiling."""

from collections.abc import Sequence
from typing import Any

from flash_eval_pipeline.cli.experiment_runs import run_experiment
from flash_eval_pipeline.cli.shell import print_json, tell
from flash_eval_pipeline.cli.terminal import nearby, print_table
from flash_eval_pipeline.cli.training_runs import training_grid
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.defs.training import tasks_until
from flash_eval_pipeline.pairwise import views, wording
from flash_eval_pipeline.pairwise.judge import other_side
from flash_eval_pipeline.pairwise.report import Files
from flash_eval_pipeline.pairwise.stats.win_rates import POINTS, Rate, win_rate
from flash_eval_pipeline.pairwise.summary import Summary
from flash_eval_pipeline.pairwise.tables import Preference
from flash_eval_pipeline.pairwise.views import Grid
from flash_eval_pipeline.reporting.formats import number, percent, percent_range, usd
from flash_eval_pipeline.reporting.html import render_page
from flash_eval_pipeline.reporting.markdown import render_markdown
from flash_eval_pipeline.storage.atomic import write_text
from flash_eval_pipeline.training.evaluation import HeldOutEvaluation, Step, described, plan_evaluation
from flash_eval_pipeline.training.gap import Share

_PACKAGE = "flash_eval_pipeline.training"


def run_evaluation(contract: Contract, surface: str | None, size: int, as_json: bool) -> bool:
    """Whether the experiment is complete."""
    evaluation = plan_evaluation(contract, tasks_until(contract, "dpo"), surface, size)
    summary = run_experiment(
        contract, evaluation.experiment, evaluation.surface, evaluation.arms, inputs=evaluation.write_inputs()
    )
    verdicts = _against_ceiling(evaluation, summary)
    rates = {arm: win_rate(list(own.values())) for arm, own in verdicts.items()}
    steps = evaluation.steps({arm: {id: POINTS[each] for id, each in own.items()} for arm, own in verdicts.items()})
    grids = [_arms_grid(evaluation, summary, rates), _steps_grid(steps), training_grid(evaluation.trained.values())]
    notes = [*evaluation.notes(), *wording.warnings(summary)]

    files = Files.of(contract.output_dir, summary.design)
    markdown, page = (files.html.with_name(f"training.{suffix}") for suffix in ("md", "html"))
    players = {key: described(contract.model(key)) for key in (*evaluation.arms, evaluation.judge)}
    values = {"evaluation": evaluation, "design": summary.design, "grids": grids, "notes": notes, "players": players}
    values |= {"judge_cost_usd": summary.judge.total_usd}
    write_text(markdown, render_markdown(_PACKAGE, "comparison.md.j2", **values))
    write_text(page, render_page(_PACKAGE, "comparison.html.j2", **values))

    for note in notes:
        tell(f"Note: {note}")
    if as_json:
        paths = {"report": markdown, "report_html": page, "csv": files.csv}
        print_json(_as_json(evaluation, summary, rates, steps) | {"warnings": notes} | paths)
    else:
        for grid in grids:
            print_table(grid.columns, grid.rows, grid.title)
        print(f"Cost of the judge: {usd(summary.judge.total_usd)}.\nReport: {nearby(page)}")
    return summary.is_complete


def _against_ceiling(evaluation: HeldOutEvaluation, summary: Summary) -> dict[str, dict[str, Preference]]:
    """Each arm's verdicts by prompt, turned so that b is the arm: the ceiling comes last in the experiment."""
    *arms, ceiling = evaluation.arms
    verdicts: dict[str, dict[str, Preference]] = {arm: {} for arm in arms}
    for each in summary.pairs:
        if each.pair.b.model == ceiling and each.judge_preferred:
            verdicts[each.pair.a.model][each.pair.input.input_id] = other_side(each.judge_preferred)
    return verdicts


def _arms_grid(evaluation: HeldOutEvaluation, summary: Summary, rates: dict[str, Rate | None]) -> Grid:
    places = {each["model"]: each["rank"] for each in views.as_json(summary)["ranking"]}
    rows = [
        [
            f"{places[arm]}. {arm}" if arm in places else arm,
            wording.rate(summary.ranking.get(arm)),
            wording.rate(rates[arm]) if arm in rates else "the ceiling",
            usd(summary.arms[arm].spending.per_thousand_usd),
            number(summary.arms[arm].spending.latency_ms(50), 0),
        ]
        for arm in dict.fromkeys([*places, *evaluation.arms])
    ]
    columns = ["Model", "Beats an average model", "Win rate against the ceiling", "Per 1,000 answers", "p50 ms"]
    return Grid("Ranking (95% intervals)", columns, rows)


def _steps_grid(steps: Sequence[Step]) -> Grid:
    rows = [[step.name, step.before, step.after, _shown(step.share), f"{step.share.prompts:,}"] for step in steps]
    return Grid("Share of the gap closed (95% intervals)", ["Step", "From", "To", "Share", "Prompts"], rows)


def _shown(share: Share) -> str:
    if share.value is None:
        return f"unknown: {'the base model is not clearly behind' if share.prompts else 'nothing was judged'}"
    return f"{percent(share.value)} ({percent_range(share.interval)})"


def _as_json(
    evaluation: HeldOutEvaluation, summary: Summary, rates: dict[str, Rate | None], steps: Sequence[Step]
) -> dict[str, Any]:
    experiment = views.as_json(summary)
    shared = ("experiment_id", "surface", "pairs", "judged", "judge_failures", "ranking", "judge")
    return {name: experiment[name] for name in shared} | {
        "prompts": len(evaluation.prompts),
        "ceiling": evaluation.arms[-1],
        "models": {
            arm: figures
            | {"win_rate_against_ceiling": rate and rate.value, "win_rate_interval": rate and rate.interval}
            for arm, figures in experiment["models"].items()
            for rate in [rates.get(arm)]
        },
        "gap_closed": [
            {"step": step.name, "from": step.before, "to": step.after, "prompts": step.share.prompts}
            | {"share": step.share.value, "share_interval": step.share.interval}
            for step in steps
        ],
    }
