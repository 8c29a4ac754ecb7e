"""The kinds of failure among a model's scores, in plain words."""

from flash_eval_pipeline.parity.tables import Score


def causes_of(score: Score) -> list[str]:
    """Why an answer fell short: the confusion, else the fields, tools or tags that differ, else its failure tags."""
    if score.outcome == "unusable":
        return [f"unusable ({score.reason})"]
    if score.baseline_label != score.answer_label:
        return [f"{score.baseline_label} read as {score.answer_label}"]
    return [f"{name} differs" for name in sorted(set(score.differs_in))] or score.tags
