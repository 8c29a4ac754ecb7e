"""What a STAY says about where to go from here, from the run's own data."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

from flash_eval_pipeline.core.errors import FlashEvalError, Unreadable
from flash_eval_pipeline.core.record import exact
from flash_eval_pipeline.parity.causes import causes_of
from flash_eval_pipeline.parity.results import Case, Results
from flash_eval_pipeline.parity.verdict.findings import Finding
from flash_eval_pipeline.reporting.formats import excerpt, percent, usd
from flash_eval_pipeline.scorers.scorer import Scorer

_CAUSES_NAMED = 3
_MOST_COMPARED = 1000


def next_steps(results: Results) -> dict[str, list[str]]:
    """Sentences for each challenger that got STAY."""
    stays = [finding for finding in results.findings if finding.decision == "STAY"]
    stays = [finding for finding in stays if finding.challenger.key in results.rules.challengers]
    flagged = {
        key: {case.sample.input_id: case for case in results.cases(key) if case.score.flagged}
        for key in (results.rules.challengers if stays else [])
    }
    return {finding.challenger.key: list(_steps(results, finding, flagged)) for finding in stays}


def _steps(results: Results, finding: Finding, flagged: Mapping[str, Mapping[str, Case]]) -> Iterator[str]:
    key, share = finding.challenger.key, finding.saving_share
    if share is not None and exact(share) < exact(results.rules.gates.min_savings):
        yield "Next: find a cheaper model. `flash-eval survey` lists those that would save on your own log."
        return
    own = flagged[key]
    if causes := Counter(cause for case in own.values() for cause in causes_of(case.score)).most_common(_CAUSES_NAMED):
        named = "; ".join(f"{excerpt(cause, 100)}: {samples:,} of {len(own):,}" for cause, samples in causes)
        yield f"Behind most flags: {named}."
    yield from _agreement(Scorer(results.rules.scoring), key, flagged)
    yield _next_command(results, finding)


def _agreement(scorer: Scorer, key: str, flagged: Mapping[str, Mapping[str, Case]]) -> Iterator[str]:
    """Two challengers that side with each other against the baseline suggest that it is the one in error."""
    own = list(flagged[key].values())[:_MOST_COMPARED]
    agreeing = {
        other: sum(_agree(scorer, case, theirs[case.sample.input_id]) for case in own if case.sample.input_id in theirs)
        for other, theirs in flagged.items()
        if other != key and theirs
    }
    if agreeing and own:
        other = max(agreeing, key=agreeing.__getitem__)
        hint = ", so the baseline may be the one that is wrong" if 2 * agreeing[other] > len(own) else ""
        samples = f"{agreeing[other]:,} of {len(own):,} flagged samples"
        yield f"On {samples}, {other} agrees with {key} against the baseline{hint}."


def _agree(scorer: Scorer, *cases: Case) -> bool:
    with suppress(Unreadable, FlashEvalError):  # a user's own scorer may take only stored answers as its reference
        if all(case.score.outcome == "scored" for case in cases):
            first, second = (scorer.read_fresh(case.output.output or "", case.sample.logged_request) for case in cases)
            return not scorer.is_flagged(scorer.compare(first, second).score)
    return False


def _next_command(results: Results, finding: Finding) -> str:
    tally, key = finding.tally, finding.challenger.key
    prize = ""
    if finding.saving_share is not None:
        dollars = "" if finding.annual_savings_usd is None else f" ({usd(finding.annual_savings_usd)} a year)"
        prize = f" That could save {percent(finding.saving_share)}{dollars}."
    trial = f"`flash-eval try --operation {results.partition.operation} --challenger {key}`"
    if 2 * tally.unusable > tally.flagged or tally.no_worse or (tally.net and tally.net.gate == "fail"):
        return f"Next: mend its prompt or settings, and check the edit with {trial}.{prize}"
    if tally.net is None:
        step = (
            "see who is right where they differ. Set `referee: people` and `standard: no_worse`, amend the lock, run, "
            "and use `flash-eval review --disagreements`"
        )
    elif tally.net.gate == "open":
        step = "rule on the disagreements with `flash-eval review --disagreements`, then weigh `standard: no_worse`"
    else:
        step = "if answers may change for the better, set `standard: no_worse` and use `flash-eval lock --amend REASON`"
    cascade = (
        f" If answers must stay the same, add a model with `provider: cascade`, which gives {key} only the easy calls."
    )
    return f"Next: {step}.{prize}{cascade * (len(results.findings) == len(results.rules.challengers))}"
