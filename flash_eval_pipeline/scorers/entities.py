"""The entity scorer and its failure tags."""

import re
from collections.abc import Callable, Iterable, Mapping
from difflib import SequenceMatcher
from itertools import groupby

from flash_eval_pipeline.scorers.comparison import Comparison, compare_lists, pair_up
from flash_eval_pipeline.scorers.text import STOP_WORDS, distinct, normalise

TAGS = ("boundary_error", "alias_mismatch", "missed_entity", "extra_entity")

_NEAR_SPELLING = 0.8
_LONGEST_NAME = 80
_FIGURES = re.compile(r"[\d.]+")


def compare_entities(expected: Iterable[str], given: Iterable[str], aliases: Mapping[str, str]) -> Comparison:
    def canonical(name: str) -> str:
        return aliases.get(normalised := normalise(name), normalised)

    baseline, answer = distinct(expected, canonical), distinct(given, canonical)
    pairs = {name: name for name in baseline if name in answer}
    missed = {name: spelling for name, spelling in baseline.items() if name not in pairs}
    extra = {name: spelling for name, spelling in answer.items() if name not in pairs}
    return compare_lists(baseline, answer, pairs, _tags(missed, extra))


def _tags(missed: dict[str, str], extra: dict[str, str]) -> set[str]:
    tags = set()
    explanations: dict[str, Callable[[str, str], bool]] = {
        "boundary_error": lambda one, other: f" {one} " in f" {other} " or f" {other} " in f" {one} ",
        "alias_mismatch": lambda one, other: look_alike(missed[one], extra[other]),
    }
    for tag, explains in explanations.items():
        for one, other in pair_up(missed, extra, explains).items() if missed and extra else ():
            tags.add(tag)
            del missed[one], extra[other]
    return tags | {tag for tag, left in (("missed_entity", missed), ("extra_entity", extra)) if left}


def look_alike(one: str, other: str) -> bool:
    """Whether two spellings seem to be one name: initials, a ticker, a prefix or a near spelling."""
    short_spelling, long_spelling = sorted((one, other), key=lambda name: len(normalise(name)))
    short, long = normalise(short_spelling), normalise(long_spelling)
    if len(short) < 2 or len(long) > _LONGEST_NAME:
        return False
    if _are_initials(short, long):
        return True
    if _FIGURES.findall(short) != _FIGURES.findall(long):
        return False
    if (len(short) >= 3 and long.startswith(short)) or (short_spelling.isupper() and _is_ticker(short, long)):
        return True
    if 2 * len(short) < _NEAR_SPELLING * (len(short) + len(long)) or len(set(short) ^ set(long)) > 6:
        return False  # spares the slow comparison below
    return SequenceMatcher(None, short, long).ratio() >= _NEAR_SPELLING


def _are_initials(short: str, long: str) -> bool:
    words = long.split()
    return short in ("".join(w[0] for w in words), "".join(w[0] for w in words if w not in STOP_WORDS))


def _is_ticker(short: str, long: str) -> bool:
    """BTC for Bitcoin, AAPL for Apple: the same first letter, and the rest in order."""
    letters = iter(long)
    return len(short) <= 5 and short[0] == long[0] and all(letter in letters for letter, _ in groupby(short))
