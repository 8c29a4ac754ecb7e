"""Where one model's answers go wrong, beyond the gate figures."""

from collections import Counter
from collections.abc import Iterable, Sequence

from flash_eval_pipeline.core.record import Record
from flash_eval_pipeline.core.stats import mean_of_known
from flash_eval_pipeline.parity.tables import Output, Score

NO_LABEL = "(unusable)"


class Diagnostics(Record):
    tags: dict[str, int]  # samples with each tag
    unusable: dict[str, int]  # by reason
    unanswered: dict[str, int]
    cleaned: int  # answers that needed a fence or prose removed
    served: dict[str, int]  # answers by the model that the provider named
    confusion: dict[str, dict[str, int]]  # stored label to answered label to samples
    precision: float | None
    recall: float | None
    exact_f1: float | None


def diagnose(scores: Sequence[Score], outputs: Sequence[Output]) -> Diagnostics:
    confusion: dict[str, dict[str, int]] = {}
    labelled = Counter(
        (s.baseline_label, s.answer_label or NO_LABEL) for s in scores if s.baseline_label and s.flagged is not None
    )
    for (stored, answered), samples in sorted(labelled.items()):
        confusion.setdefault(stored, {})[answered] = samples
    return Diagnostics(
        tags=_commonest_first(tag for score in scores for tag in score.tags),
        unusable=_commonest_first(score.reason for score in scores if score.outcome == "unusable"),
        unanswered=_commonest_first(score.reason for score in scores if score.outcome == "unanswered"),
        cleaned=sum(score.cleaned for score in scores),
        served=_commonest_first(output.served_model for output in outputs),
        confusion=confusion,
        precision=mean_of_known(score.precision for score in scores),
        recall=mean_of_known(score.recall for score in scores),
        exact_f1=mean_of_known(score.exact_f1 for score in scores),
    )


def _commonest_first(names: Iterable[str | None]) -> dict[str, int]:
    return dict(sorted(Counter(filter(None, names)).items(), key=lambda item: (-item[1], item[0])))
