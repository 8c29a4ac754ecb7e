"""Auditing the rulings: they must follow from the truth column, people's log and the judge's stored replies."""

from collections.abc import Iterator
from dataclasses import asdict

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.parity.audit.differences import differences
from flash_eval_pipeline.parity.referees.calls import replaying
from flash_eval_pipeline.parity.referees.judge import Judging
from flash_eval_pipeline.parity.referees.people import RULINGS_LOG, contest_of, given_on, ruling_log
from flash_eval_pipeline.parity.referees.rulings import rule
from flash_eval_pipeline.parity.referees.tables import JUDGE_REPLIES, RULINGS, Account
from flash_eval_pipeline.parity.results import Results


def ruling_differences(contract: Contract, results: Results) -> Iterator[str]:
    """Rulings that people have added since are no difference."""
    contest, stored = contest_of(results), results.read(RULINGS)
    account, judging = Account.model_validate(stored.meta["account"]), None
    on_file = given_on(contest, ruling_log(contract).read())
    for place, each in enumerate(account.given):
        if on_file[place : place + 1] != [each]:
            yield f"the ruling of {each.by} on sample {each.input_id} was changed in {RULINGS_LOG}, or is gone"
    if contest.referee.judge:
        replies, judging = results.read(JUDGE_REPLIES), Judging(contest)
        yield from differences(JUDGE_REPLIES.name, replies.hash, stored.meta["judge_replies"])
        judging.hear(replaying(replies.rows))
        yield from differences("the judge's calls", len(replies.rows), len(judging.replies))
    again = rule(contest, account.given, judging)
    yield from differences("account", account, again.account)
    yield from differences("rows", len(stored.rows), len(again.rows))
    for row, other in zip(stored.rows, again.rows, strict=True):
        if row != other:
            where = f"{row.model}, sample {row.input_id}"
            yield from differences(where, asdict(row), asdict(other), stored.absent | {"reason"})
