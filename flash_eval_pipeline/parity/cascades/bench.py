"""All that a run knows about the golden set, laid out by sample for one cascade."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from flash_eval_pipeline.core.calls import Response
from flash_eval_pipeline.core.contract.models import Settings
from flash_eval_pipeline.core.hashing import fingerprint
from flash_eval_pipeline.core.requests import Request
from flash_eval_pipeline.parity.cascades.sizing import split_of
from flash_eval_pipeline.parity.golden.samples import GoldenSet, Sample
from flash_eval_pipeline.parity.outputs import answers_in
from flash_eval_pipeline.parity.prompts import build_calls
from flash_eval_pipeline.parity.tables import Output, Score
from flash_eval_pipeline.parity.verdict.measures import Workload
from flash_eval_pipeline.scorers.cascade.certifying import Trial
from flash_eval_pipeline.scorers.cascade.policy import score_call
from flash_eval_pipeline.scorers.cascade.ranking import Ranker
from flash_eval_pipeline.scorers.cascade.splitting import Split
from flash_eval_pipeline.scorers.scorer import Scorer


@dataclass(frozen=True)
class Bench:
    """One cascade with the answers and scores on which its policy is fitted and certified."""

    operation: str
    key: str  # the cascade's, in the contract
    golden: GoldenSet
    whole: Workload  # every model's answers, scores and prices on the whole golden set

    @property
    def first(self) -> list[str]:
        return self.whole.rules.cascades[self.key].first

    @cached_property
    def parts(self) -> Split:
        return split_of(self.golden)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.whole.rules.scoring)

    @cached_property
    def outputs(self) -> dict[tuple[str, str], Output]:
        """By model and sample."""
        return {(each.model, each.input_id): each for each in self.whole.outputs if not each.repeat}

    @cached_property
    def scores(self) -> dict[tuple[str, str], Score]:
        return {(each.model, each.input_id): each for each in self.whole.scores if not each.repeat}

    def replies(self, input_id: str) -> dict[str, Response]:
        return {call.model: reply for call, reply in answers_in([self.outputs[key, input_id] for key in self.first])}

    def is_unanswered(self, models: Iterable[str], input_id: str) -> bool:
        return any(self.outputs[key, input_id].output is None for key in models)

    def answers_hash(self, models: Sequence[str]) -> str:
        """Of the certifying part."""
        outputs = (self.outputs[key, input_id] for key in models for input_id in self.parts.certifying)
        return fingerprint([(each.output, each.stop) for each in outputs])

    def requests(self, samples: Sequence[Sample]) -> list[Request]:
        """What the baseline is asked for each, which is what a proxy would see."""
        rules = self.whole.rules
        if rules.cascades[self.key].prompt is None:
            return [each.logged_request or Request.plain(each.input_text, Settings()) for each in samples]
        asked = rules.model_copy(update={"models": {self.key: rules.cascades[self.key].model}})
        return [call.request for call in build_calls(self.operation, asked, samples, [(self.key, 0)])]

    def policy_scores(self, ranker: Ranker, samples: Sequence[Sample]) -> dict[str, int | None]:
        return {
            sample.input_id: score_call(ranker, request, self.replies(sample.input_id), self.scorer)
            for sample, request in zip(samples, self.requests(samples), strict=True)
        }

    def trials(self, models: Sequence[str], policy_scores: Mapping[str, int | None]) -> dict[str, Trial]:
        """The certifying part, by sample."""
        return {
            input_id: Trial(
                group,
                policy_scores[input_id],
                flagged=bool((score := self.scores[models[0], input_id]).flagged),
                loss=1 - Fraction(score.exact_score or 0),
                unanswered=self.is_unanswered(models, input_id),
            )
            for input_id, group in self.parts.certifying.items()
        }
