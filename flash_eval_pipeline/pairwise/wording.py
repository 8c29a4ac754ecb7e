"""What an experiment's figures come to, in plain words."""

from collections.abc import Iterator

from flash_eval_pipeline.pairwise.stats.win_rates import MIN_RATED, Rate
from flash_eval_pipeline.pairwise.summary import Arm, Matchup, Summary
from flash_eval_pipeline.reporting.formats import UNKNOWN, count, percent, percent_range, usd

_MANY_FLIPS = 0.25
_MOSTLY = 0.75
_ENOUGH_TO_TELL = 5


def rate(found: Rate | None) -> str:
    return f"{percent(found.value)} ({percent_range(found.interval)})" if found else UNKNOWN


def conclusion(summary: Summary) -> str:
    """One sentence. Of three or more models it speaks of the two that rank highest."""
    leaders = set(list(summary.ranking)[:2])
    top = next((each for each in summary.matchups if {each.model_a, each.model_b} == leaders), summary.matchups[0])
    return what_it_buys(summary, top)


def what_it_buys(summary: Summary, matchup: Matchup) -> str:
    """People's corrected rate decides where there is one, else the judge's."""
    found = matchup.human_corrected or matchup.win_rate
    if found is None:
        return f"The data cannot tell yet: no pair of {matchup.model_a} and {matchup.model_b} has been judged."
    other, dearer = summary.arms[matchup.model_a], summary.arms[matchup.model_b]
    costs = other.spending.per_call_usd, dearer.spending.per_call_usd
    if costs[0] is not None and costs[1] is not None and costs[0] > costs[1]:
        other, dearer, found = dearer, other, found.mirrored()
    basis = "corrected by people's ratings" if matchup.human_corrected else "by the judge"
    evidence = f"its win rate {basis} is {percent(found.value)} (95% interval {percent_range(found.interval)})"
    price = _price(dearer, other)
    if found.winner is None:
        return f"The data cannot tell yet whether {dearer.model}, {price}, is better than {other.model}: {evidence}."
    quality = "better" if found.winner == "b" else "worse"
    doubt = ", though length alone may explain that" * _length_may_explain(matchup)
    return f"{dearer.model}, {price}, buys {quality} answers than {other.model}: {evidence}{doubt}."


def _price(dearer: Arm, other: Arm) -> str:
    high, low = dearer.spending.per_thousand_usd, other.spending.per_thousand_usd
    if high is None or low is None:
        return "at an unknown difference in cost"
    if high == low:
        return "at the same cost"
    extra = f"{usd(high - low)} more per 1,000 answers"
    return f"for {extra} ({high / low:,.1f} times the cost)" if low and high / low >= 1.1 else f"for {extra}"


def _length_may_explain(matchup: Matchup) -> bool:
    """The judge's winner is not known to win at equal length, and length is on its side."""
    if matchup.human_corrected or not matchup.win_rate:
        return False
    holds = matchup.length_adjusted and matchup.length_adjusted.winner == matchup.win_rate.winner
    return not holds and 2 * matchup.longer_wins > matchup.decided_unequal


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
