"""What an experiment's figures come to, in plain words."""

from collections.abc import Iterator

from flash_eval_pipeline.pairwise.conclusion import Takeaway
from flash_eval_pipeline.pairwise.matchups import Matchup
from flash_eval_pipeline.pairwise.stats.win_rates import MIN_RATED, Rate
from flash_eval_pipeline.pairwise.summary import Summary
from flash_eval_pipeline.reporting.formats import UNKNOWN, count, number, percent, percent_range

_MANY_FLIPS = 0.25
_MOSTLY = 0.75
_ENOUGH_TO_TELL = 5


def rate(found: Rate | None) -> str:
    return f"{percent(found.value)} ({percent_range(found.interval)})" if found else UNKNOWN


def conclusion(summary: Summary) -> str:
    return Takeaway.of_leaders(summary).sentence


def warnings(summary: Summary) -> list[str]:
    return [*_about_calls(summary), *_about_the_judge(summary), *_about_ratings(summary)]


def _about_calls(summary: Summary) -> Iterator[str]:
    for reason, rows in summary.design.left_out.items():
        yield f"Left out of the inputs: {count(rows, 'row')} ({reason})."
    yield from summary.design.losses
    for arm in summary.arms.values():
        for reason, inputs in arm.missing.items():
            yield f"{arm.model} gave no answer to {count(inputs, 'input')}, whose pairs are counted apart. {reason}"
        if arm.cut_off:
            yield f"{arm.model} reached `max_tokens` in {count(arm.cut_off, 'answer')}, judged as cut off."
        if arm.refused:
            yield f"{arm.model} refused {count(arm.refused, 'input')}; a refusal is judged like any answer."
    for reason, calls in summary.unanswered.items():
        yield f"The judge left {count(calls, 'call')} unanswered, which a rerun makes again. {reason}"
    if summary.unreadable:
        reasons = "; ".join(f"{reason}: {calls:,}" for reason, calls in summary.unreadable.items())
        yield (
            f"{count(summary.total('judge_failures'), 'judge failure')}, left out of every rate. "
            f"Unreadable replies: {reasons}. `judge_calls` keeps them."
        )


def _about_the_judge(summary: Summary) -> Iterator[str]:
    judge = summary.design.judge
    if kin := [arm.key for arm in summary.design.arms if arm.key == judge.key or (arm.family or 0) == judge.family]:
        yield f"The judge, {judge.key}, is of the same family as {' and '.join(kin)}. Judges favour their own family."
    flips, judged = summary.total("order_flips"), summary.total("judged")
    if flips > _MANY_FLIPS * judged:
        yield (
            f"The judge changed its verdict with the order in {flips:,} of {count(judged, 'pair')} "
            f"({percent(flips / judged, 0)}). Those count as ties; a stronger judge would tell more."
        )
    longer, decided = summary.total("longer_wins"), summary.total("decided_unequal")
    if decided >= _ENOUGH_TO_TELL and longer > _MOSTLY * decided:
        yield f"The longer answer won {longer:,} of {decided:,} decided pairs. The judge may be rewarding length."


def _about_ratings(summary: Summary) -> Iterator[str]:
    if (found := summary.people.with_judge) and summary.people.contradict_the_judge:
        remedy = "The conclusion goes by their ratings."
        if not summary.people_decide:
            remedy = f"Its figures stand until people have rated {MIN_RATED} pairs of each two models."
        yield (
            f"The judge fails against people: it agrees with them on {found.agreed:,} of {count(found.pairs, 'pair')} "
            f"(Cohen's kappa {number(found.kappa, 2)}). {remedy}"
        )
    if out_of_turn := summary.total("rated_out_of_turn"):
        yield (
            f"The corrected win rate leaves out {count(out_of_turn, 'rated pair')}: an earlier pair of the random "
            "sample was passed over, so they are no random draw. Rate the sample without gaps."
        )
    if summary.people.orphans:
        yield f"Left out: {count(summary.people.orphans, 'rating')} of answers that this experiment no longer holds."


def why_not_adjusted(matchup: Matchup) -> str:
    return "one model's answer is nearly always the longer" if matchup.judged > _ENOUGH_TO_TELL else "too few pairs"


def why_not_corrected(matchup: Matchup) -> str:
    return f"needs {MIN_RATED} rated pairs, has {matchup.randomly_drawn}"
