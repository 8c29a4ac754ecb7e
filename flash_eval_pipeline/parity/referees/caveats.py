"""What could mislead in a verdict that rests on rulings, in sentences that stand beside the decision."""

from collections.abc import Iterator

from flash_eval_pipeline.llm.families import family_of
from flash_eval_pipeline.parity.referees import wording
from flash_eval_pipeline.parity.referees.net import NetRegression
from flash_eval_pipeline.parity.referees.tables import Account
from flash_eval_pipeline.parity.rules import Rules
from flash_eval_pipeline.reporting.formats import count, excerpt, percent_range


def ruling_caveats(
    key: str, rules: Rules, net: NetRegression, rerun: NetRegression | None, account: Account
) -> Iterator[str]:
    """Of one challenger."""
    if account.changed:
        yield f"{count(account.changed, 'ruling')} changed after the batch was complete and its result could be seen."
    if not net.decides and (found := wording.obstacle(net, account, rules.gates)):
        yield found[1]
    for cause, pairs in account.judge.failures.items() if account.judge else ():
        yield f"The judge gave no verdict on {count(pairs, 'pair')}: {excerpt(cause, 500)}"
    if not (account.judge and account.judge.controls.passed):
        return
    if account.batch and not net.check:
        todo = wording.awaited(account) if account.ruled else f"They can, with {wording.REVIEW}."
        yield f"Provisional: the rulings are the judge's alone, and people have not checked them. {todo}"
    if 2 * account.judge.order_flips > account.judge.pairs:
        yield (
            f"The judge changed its verdict with the order on {account.judge.order_flips:,} of "
            f"{account.judge.pairs:,} pairs. Those count as the same, which can hide a real difference."
        )
    if rerun and rerun.interval and not rerun.interval[0] <= 0 <= rerun.interval[1]:
        yield (
            f"The judge finds a difference where there should be none: it calls the baseline's own rerun worse "
            f"{count(rerun.worse, 'time')} and better {rerun.better:,} (net {percent_range(rerun.interval)}). "
            "Either the judge is biased, or the prompt is not production's."
        )
    yield from _kinship(key, rules)


def _kinship(key: str, rules: Rules) -> Iterator[str]:
    assert rules.referee and rules.referee.judge
    judge = rules.referee.judge
    family = family_of(judge.model.provider, judge.model.model)
    for name in (key, rules.baseline):
        model = rules.models.get(name)
        if name == judge.key or (model and family and family_of(model.provider, model.model) == family):
            yield f"The judge, '{judge.key}', is of the same family as '{name}'. Judges favour their own family."
