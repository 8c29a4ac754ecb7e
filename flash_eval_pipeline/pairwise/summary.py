"""An experiment's figures. The terminal, JSON, Markdown and HTML are views of one `Summary`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from flash_eval_pipeline.core.stats import percentile
from flash_eval_pipeline.pairwise.design import Design
from flash_eval_pipeline.pairwise.outcomes import Settled, last_attempts
from flash_eval_pipeline.pairwise.stats.ranking import bradley_terry
from flash_eval_pipeline.pairwise.stats.votes import Agreement, agreement
from flash_eval_pipeline.pairwise.stats.win_rates import Rate, human_corrected, length_adjusted, win_rate
from flash_eval_pipeline.pairwise.tables import ArmAnswer, JudgeCall, ModelReply
from flash_eval_pipeline.scorers.judge import Preference


@dataclass(frozen=True)
class Spending:
    """What one model's answered calls took. The total is unknown if the cost of any one is."""

    answered: int
    total_usd: float | None
    per_call_usd: float | None
    latencies_ms: list[float]  # ascending

    @property
    def per_thousand_usd(self) -> float | None:
        return None if self.per_call_usd is None else 1000 * self.per_call_usd

    def latency_ms(self, percent: int) -> float | None:
        return float(percentile(self.latencies_ms, percent)) if self.latencies_ms else None


@dataclass(frozen=True)
class Arm:
    model: str
    spending: Spending
    mean_score: float | None
    criteria: dict[str, float]  # means over its judged pairs and both orders
    mean_length: float | None
    cut_off: int
    refused: int
    missing: dict[str, int]  # inputs without an answer, by reason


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


@dataclass(frozen=True)
class People:
    raters: list[str]
    rated: int
    with_judge: Agreement | None  # the judge against their majority
    between: dict[tuple[str, str], Agreement]
    orphans: int  # ratings of answers that the experiment no longer holds


@dataclass(frozen=True)
class Summary:
    design: Design
    pairs: list[Settled]
    arms: dict[str, Arm]
    matchups: list[Matchup]
    ranking: dict[str, Rate]  # best first; empty for two models
    judge: Spending
    unreadable: dict[str, int]  # the judge's calls that stayed so after the retry, by reason
    unanswered: dict[str, int]  # the judge's calls that got no answer, by reason
    people: People

    def total(self, figure: str) -> int:
        return sum(getattr(matchup, figure) for matchup in self.matchups)

    @property
    def is_complete(self) -> bool:
        """Something was judged, and the judge has no call left to answer."""
        return self.total("judged") > 0 and self.total("awaiting_judge") == 0


def summarize(
    design: Design, answers: Sequence[ArmAnswer], calls: Sequence[JudgeCall], pairs: list[Settled], orphans: int
) -> Summary:
    last = last_attempts(calls).values()
    games = [(each.pair.input.input_id, *each.pair.models, verdict) for each, verdict in _judged(pairs)]
    return Summary(
        design=design,
        pairs=pairs,
        arms={key: _arm(key, [each for each in answers if each.model == key], pairs) for key in design.models},
        matchups=[_matchup([each for each in pairs if each.pair.models == models]) for models in design.matchups],
        ranking=bradley_terry(games) if len(design.models) > 2 else {},
        judge=_spending(calls),
        unreadable=Counter(call.unreadable for call in last if call.unreadable),
        unanswered=Counter(call.error for call in last if call.error),
        people=_people(pairs, orphans),
    )


def _judged(pairs: Iterable[Settled]) -> list[tuple[Settled, Preference]]:
    return [(each, verdict) for each in pairs if (verdict := each.judge_preferred)]


def _spending(replies: Sequence[ModelReply]) -> Spending:
    answered = [reply for reply in replies if reply.output is not None]
    costs = [reply.cost_usd for reply in answered if reply.cost_usd is not None]
    latencies = sorted(reply.latency_ms for reply in answered if reply.latency_ms is not None)
    return Spending(len(answered), sum(costs) if len(costs) == len(answered) else None, _mean(costs), latencies)


def _arm(model: str, answers: list[ArmAnswer], pairs: list[Settled]) -> Arm:
    scores, criteria = [], defaultdict(list)
    for each, _ in _judged(each for each in pairs if model in each.pair.models):
        side: Preference = "a" if each.pair.a.model == model else "b"
        scores.append(each.mean_score(side))
        for score in each.scores():
            criteria[score.criterion].append(score.score_a if side == "a" else score.score_b)
    stops = Counter(answer.stop for answer in answers if answer.text)
    return Arm(
        model=model,
        spending=_spending(answers),
        mean_score=_mean(scores),
        criteria={name: fmean(values) for name, values in criteria.items()},
        mean_length=_mean(answer.length for answer in answers),
        cut_off=stops["cut_off"],
        refused=stops["refused"],
        missing=Counter(_why_missing(answer) for answer in answers if not answer.text),
    )


def _why_missing(answer: ArmAnswer) -> str:
    return answer.error or f"The reply held no usable text ({str(answer.stop).replace('_', ' ')})."


def _matchup(pairs: list[Settled]) -> Matchup:
    judged, outcomes = _judged(pairs), Counter(each.outcome for each in pairs)
    verdicts = [verdict for _, verdict in judged]
    lengths = [(each.pair.a.length or 0, each.pair.b.length or 0) for each, _ in judged]
    longer_won = [
        (b > a) == (won == "b") for won, (a, b) in zip(verdicts, lengths, strict=True) if won != "tie" and a != b
    ]
    drawn = [(verdict, human) for each, verdict in judged if each.randomly_drawn and (human := each.human_preferred)]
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
        human_corrected=human_corrected(verdicts, drawn),
        decided_unequal=len(longer_won),
        longer_wins=sum(longer_won),
        rated=sum(bool(each.votes) for each in pairs),
        randomly_drawn=len(drawn),
        rated_out_of_turn=sum(bool(each.votes) for each, _ in judged) - len(drawn),
    )


def _people(pairs: list[Settled], orphans: int) -> People:
    votes = [each.votes for each in pairs if each.votes]
    raters = sorted({rater for each in votes for rater in each})
    between = {
        (one, other): agreement([(each[one], each[other]) for each in votes if one in each and other in each])
        for one, other in combinations(raters, 2)
    }
    return People(
        raters=raters,
        rated=len(votes),
        with_judge=agreement([(verdict, human) for each, verdict in _judged(pairs) if (human := each.human_preferred)]),
        between={names: found for names, found in between.items() if found},
        orphans=orphans,
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
