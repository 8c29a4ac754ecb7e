"""People as referees: the batch that they are given, and their rulings, which are kept in reviews/rulings.jsonl."""

from collections.abc import Mapping, Sequence

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.parity.referees.disagreements import Contest, Disagreement
from flash_eval_pipeline.parity.referees.tables import Account, PersonRuling, Quality
from flash_eval_pipeline.parity.results import Results
from flash_eval_pipeline.scorers.judge import CHOICES, Preference
from flash_eval_pipeline.storage.audit_log import AuditLog

RULINGS_LOG = "reviews/rulings.jsonl"


def ruling_log(contract: Contract) -> AuditLog[PersonRuling]:
    return AuditLog(contract.path(RULINGS_LOG), PersonRuling)


def contest_of(results: Results) -> Contest:
    return Contest(results.partition.operation, results.rules, results.golden, results.outputs, results.scores)


def batch_of(contest: Contest) -> list[Disagreement]:
    """The first disagreements in the seeded order. Its size is locked, so nobody can stop at a good figure."""
    return contest.disagreements(contest.rules.put_to_people)[: contest.referee.limit]


def given_on(contest: Contest, entries: Sequence[PersonRuling]) -> list[PersonRuling]:
    """Those that are about this contest's answers, oldest first."""
    keys = {each.key for each in contest.disagreements(contest.rules.put_to_people)}
    return [each for each in entries if each.operation == contest.operation and each.disagreement in keys]


def has_new_rulings(contract: Contract, results: Results) -> bool:
    """Whether the file holds rulings that the stored results lack, as after a killed page or a `git pull`."""
    if not (results.rulings and results.rules.put_to_people):
        return False
    return given_on(contest_of(results), ruling_log(contract).read()) != results.rulings.account.given


def account_of(contest: Contest, given: Sequence[PersonRuling]) -> Account:
    batch = {each.key for each in batch_of(contest)}
    ruled: dict[str, Quality] = {}
    changed = set()
    for each in given:
        if ruled.get(each.disagreement, each.ruling) != each.ruling and batch <= ruled.keys():
            changed.add(each.disagreement)
        ruled[each.disagreement] = each.ruling
    return Account(batch=len(batch), ruled=len(batch & ruled.keys()), changed=len(changed), given=list(given))


class Docket:
    """One operation's batch, as the page and the sheet use it. It tells nothing of models or figures."""

    def __init__(self, contract: Contract, results: Results) -> None:
        contest = contest_of(results)
        self.partition, self.operation, self.rubric = results.partition, contest.operation, contest.referee.rubric
        # Shuffled, since two pairs of one sample side by side would show which answer is the stored one.
        self.batch = sorted(batch_of(contest), key=lambda each: each.key)
        self._by_key = {each.key: each for each in self.batch}
        self._log = ruling_log(contract)

    def choices(self) -> dict[str, Preference]:
        """By key, the side that was chosen last."""
        latest = {each.disagreement: each.ruling for each in self._log.read() if each.operation == self.operation}
        return {
            each.key: choice
            for each in self.batch
            for choice in CHOICES.values()
            if each.quality(choice, each.shown) == latest.get(each.key)
        }

    def progress(self) -> tuple[int, int]:
        return len(self.choices()), len(self.batch)

    def add(self, choices: Mapping[str, Preference], by: str) -> int:
        """Store, all or none, the sides chosen by key. Gives the number that were new or changed."""
        if not choices.keys() <= self._by_key.keys() or not set(choices.values()) <= set(CHOICES):
            raise FlashEvalError(f"That is no ruling on a disagreement of {self.operation}. Reload the page.")
        earlier = self.choices()
        new = [(self._by_key[key], choice) for key, choice in choices.items() if earlier.get(key) != choice]
        self._log.append(
            PersonRuling(
                operation=self.operation,
                input_id=each.input_id,
                disagreement=each.key,
                ruling=each.quality(choice, each.shown),
                by=by,
                at=clock.now(),
            )
            for each, choice in new
        )
        return len(new)
