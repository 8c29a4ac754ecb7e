"""The figures of two models against each other, over all inputs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from flash_eval_pipeline.pairwise.controls import mostly_flips
from flash_eval_pipeline.pairwise.outcomes import Settled
from flash_eval_pipeline.pairwise.stats.regression import (
    SIDES,
    Regression,
    judged_regression,
    rated_lower,
    rated_regression,
)
from flash_eval_pipeline.pairwise.stats.win_rates import Rate, human_corrected, length_adjusted, win_rate
from flash_eval_pipeline.scorers.judge import Preference


@dataclass(frozen=True)
class Matchup:
    """Two models over all inputs. Every rate is model_b's."""

    model_a: str
    model_b: str
    pairs: int
    judged: int
    judge_failures: int
    awaiting_judge: int
    no_answer: int
    wins_a: int
    wins_b: int
    ties: int
    order_flips: int
    win_rate: Rate | None
    length_adjusted: Rate | None
    human_corrected: Rate | None
    decided_unequal: int  # pairs with a winner, and answers of different lengths
    longer_wins: int  # those that the longer answer won
    rated: int
    randomly_drawn: int
    rated_out_of_turn: int  # judged and rated, but beyond a gap in the random order
    mostly_flips: bool
    regressions: dict[Preference, Regression]  # each side's, by the judge
    rated_regressions: dict[Preference, Regression]  # and by people, once they correct it
    rated_lower: set[Preference]  # the sides that people's ratings, random or not, put well below the judge's


def matchup_of(pairs: list[Settled]) -> Matchup:
    judged, outcomes = judged_pairs(pairs), Counter(each.outcome for each in pairs)
    verdicts = [verdict for _, verdict in judged]
    lengths = [(each.pair.a.length or 0, each.pair.b.length or 0) for each, _ in judged]
    longer_won = [
        (b > a) == (won == "b") for won, (a, b) in zip(verdicts, lengths, strict=True) if won != "tie" and a != b
    ]
    drawn = [(verdict, human) for each, verdict, human in rated_pairs(pairs) if each.randomly_drawn]
    corrected, missing = human_corrected(verdicts, drawn), len(pairs) - len(judged)
    ratings = [human for _, human in drawn]
    return Matchup(
        *pairs[0].pair.models,
        pairs=len(pairs),
        judged=len(judged),
        judge_failures=outcomes["judge_failure"],
        awaiting_judge=outcomes["awaiting_judge"],
        no_answer=outcomes["no_answer"],
        wins_a=verdicts.count("a"),
        wins_b=verdicts.count("b"),
        ties=verdicts.count("tie"),
        order_flips=sum(bool(each.order_flip) for each in pairs),
        win_rate=win_rate(verdicts),
        length_adjusted=length_adjusted(verdicts, lengths),
        human_corrected=corrected,
        decided_unequal=len(longer_won),
        longer_wins=sum(longer_won),
        rated=sum(bool(each.votes) for each in pairs),
        randomly_drawn=len(drawn),
        rated_out_of_turn=sum(bool(each.votes) for each, _ in judged) - len(drawn),
        mostly_flips=mostly_flips(pairs),
        regressions={side: judged_regression(side, verdicts, missing) for side in SIDES if verdicts},
        rated_regressions={
            side: rated_regression(side, ratings, corrected, len(judged), missing) for side in SIDES if corrected
        },
        rated_lower=rated_lower([(verdict, human) for _, verdict, human in rated_pairs(pairs)]),
    )


def judged_pairs(pairs: Iterable[Settled]) -> list[tuple[Settled, Preference]]:
    return [(each, verdict) for each in pairs if (verdict := each.judge_preferred)]


def rated_pairs(pairs: Iterable[Settled]) -> list[tuple[Settled, Preference, Preference]]:
    """With the judge's choice and people's."""
    return [(each, verdict, human) for each, verdict in judged_pairs(pairs) if (human := each.human_preferred)]
