"""Normalising names and themes, so that spelling alone never costs a match."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache

STOP_WORDS = frozenset(
    "a an the and or of in on at to for from by with as is are was were be".split()  # noqa: SIM905
)

# Anything but a letter, a digit, a space, or a full stop between digits.
_SUSPECT = re.compile(r"(?!(?<=\d)\.(?=\d))[^\w\s]|_")
_JOINERS = re.compile("[-_/\u2010-\u2015]")


@lru_cache(maxsize=2**16)
def normalise(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(_SUSPECT.sub(_unless_punctuation, folded).split())


def _unless_punctuation(found: re.Match[str]) -> str:
    return "" if unicodedata.category(found[0])[0] in "PS" else found[0]


def normalise_theme(text: str) -> str:
    return normalise(_JOINERS.sub(" ", unicodedata.normalize("NFKC", text)))


def content_words(normalised: str) -> frozenset[str]:
    words = frozenset(normalised.split())
    return words - STOP_WORDS or words


def distinct(items: Iterable[str], key: Callable[[str], str]) -> dict[str, str]:
    """Key to one spelling of it. Sorted, so that nothing downstream depends on the answer's order."""
    return {name: item for name, item in sorted((key(item), item) for item in items) if name}
