"""The theme scorer and its failure tags."""

from collections.abc import Iterable
from os.path import commonprefix

from flash_eval_pipeline.scorers.comparison import Comparison, compare_lists, f1, pair_up
from flash_eval_pipeline.scorers.text import content_words, distinct, normalise_theme

TAGS = ("overgeneralized", "overly_specific", "phrasing_mismatch", "semantic_miss")


def compare_themes(expected: Iterable[str], given: Iterable[str], overlap: str) -> Comparison:
    baseline, answer = distinct(expected, normalise_theme), distinct(given, normalise_theme)
    words = {theme: content_words(theme) for theme in (*baseline, *answer)}

    def overlaps(one: str, other: str) -> bool:
        first, second = words[one], words[other]
        whole = len(first | second) if overlap == "union" else min(len(first), len(second))
        return 2 * len(first & second) >= whole

    equal = {theme: theme for theme in baseline if theme in answer}
    rest = [[theme for theme in side if theme not in equal] for side in (baseline, answer)]
    pairs = equal | pair_up(rest[0], rest[1], overlaps)

    tags = set()
    for theme in baseline:
        rivals = [words[other] for other in (rest[1] if theme in equal else answer)]
        if any(rival < words[theme] for rival in rivals):
            tags.add("overgeneralized")
        if any(rival > words[theme] for rival in rivals):
            tags.add("overly_specific")
    stems = {theme: _by_opening(words[theme]) for theme in words} if len(pairs) < len(baseline) else {}
    for theme in baseline.keys() - pairs.keys():
        related = [other for other in answer if _share_a_stem(stems[theme], stems[other])]
        if not related:
            tags.add("semantic_miss")
        elif not all(overlaps(theme, other) for other in related):
            tags.add("phrasing_mismatch")
    return compare_lists(baseline, answer, pairs, tags, float(f1(len(equal), len(baseline), len(answer))))


def _by_opening(words: frozenset[str]) -> dict[str, list[str]]:
    """Words by their first three letters, which two words of one stem have in common."""
    openings: dict[str, list[str]] = {}
    for word in words:
        openings.setdefault(word[:3], []).append(word)
    return openings


def _share_a_stem(first: dict[str, list[str]], second: dict[str, list[str]]) -> bool:
    """For tags only: the words agree on most of the shorter one (regulation, regulatory)."""
    return any(
        10 * len(commonprefix([one, other])) >= 7 * min(len(one), len(other))  # noqa: RUF071
        for opening in first.keys() & second.keys()
        for one in first[opening]
        for other in second[opening]
    )
