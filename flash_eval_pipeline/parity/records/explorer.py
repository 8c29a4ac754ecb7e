"""The answers that the report lists: all of them where they fit, else each challenger's worst."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from flash_eval_pipeline.parity.people.signoff import Correction
from flash_eval_pipeline.parity.records.details import DecisionRecord
from flash_eval_pipeline.parity.results import Case

_ROOM = 900  # answers in one report, shared among its operations and challengers
_LEAST_EACH = 25


@dataclass(frozen=True)
class Listed:
    operation: str
    baseline: str
    case: Case
    correction: Correction | None

    @property
    def outcome(self) -> str:
        score = self.case.score
        return score.outcome if score.outcome != "scored" else "flagged" if score.flagged else "passed"

    @property
    def tags(self) -> list[str]:
        return (self.correction or self.case.score).tags

    @property
    def facts(self) -> dict[str, str | list[str]]:
        """What the page filters by. An unusable answer is flagged too."""
        outcomes = [self.outcome, *["flagged"] * (self.outcome == "unusable")]
        return {"operation": self.operation, "model": self.case.score.model, "outcome": outcomes, "tag": self.tags}


@dataclass(frozen=True)
class Explorer:
    listed: list[Listed]  # worst first
    most_each: int
    answers: int  # listed or not

    def options(self, name: str) -> list[str]:
        values = (each.facts[name] for each in self.listed)
        return sorted({one for value in values for one in ([value] if isinstance(value, str) else value)})


def explore(records: Sequence[DecisionRecord]) -> Explorer:
    findings = [finding for record in records for finding in record.results.findings]
    most, ranked = max(_ROOM // len(findings), _LEAST_EACH), []
    for record in records:
        results = record.results
        corrected = {(each.challenger, each.input_id): each for each in record.details.corrections}
        for key in results.rules.challengers:
            for rank, case in enumerate(heapq.nsmallest(most, results.cases(key), key=_worst_first)):
                fix = corrected.get((key, case.sample.input_id))
                listed = Listed(results.partition.operation, results.rules.baseline, case, fix)
                ranked.append((_worst_first(case)[0], rank, listed))
    ranked.sort(key=lambda each: each[:2])  # equal scores take turns among operations and challengers
    return Explorer([each[2] for each in ranked], most, sum(finding.tally.samples for finding in findings))


def _worst_first(case: Case) -> tuple[tuple[int, float], str, bool, str]:
    """Flagged answers, then unanswered calls, then the rest."""
    score = case.score
    group = {True: 0, None: 1, False: 2}[score.flagged]
    return (group, score.score or 0), score.outcome, not score.tags, score.input_id
