"""The label scorer and its failure tags."""

from fractions import Fraction

from flash_eval_pipeline.scorers.comparison import Comparison
from flash_eval_pipeline.scorers.readers import Reading

TAGS = ("polarity_flip", "neutral_misclassification", "low_confidence_divergence")

_DIVERGENCE = Fraction(1, 5)


def compare_labels(baseline: Reading, answer: Reading) -> Comparison:
    if baseline.label == answer.label:
        first, second = baseline.confidence, answer.confidence
        diverge = first is not None and second is not None and abs(first - second) > _DIVERGENCE
        return Comparison(Fraction(1), ["low_confidence_divergence"] if diverge else [])
    both = {str(reading.label).casefold() for reading in (baseline, answer)}
    if both == {"positive", "negative"}:
        return Comparison(Fraction(0), ["polarity_flip"])
    if both in ({"neutral", "positive"}, {"neutral", "negative"}):
        return Comparison(Fraction(0), ["neutral_misclassification"])
    return Comparison(Fraction(0))
