"""Names for operations that a log does not name, or names in a way that no file could be."""

import re
from collections.abc import Collection

_WORDS = 3
_FILLERS = set(
    "a an and are as at be below by for following from given helpful i in into is it its me of on or our please that "  # noqa: SIM905
    "the their this to tools we will with you your".split()
)


def name_from_words(text: str) -> str:
    words = [word for word in re.findall(r"[^\W\d_]+", text.lower()) if word not in _FILLERS and len(word) > 1]
    return "_".join(list(dict.fromkeys(words))[:_WORDS])[:40]


def free_name(wanted: str, taken: Collection[str]) -> str:
    """As it is where a contract allows that, and with a number where it is taken."""
    stem = re.sub(r"[^\w.-]+", "_", wanted)[:90].strip("_.-") or "other"
    folded = {name.casefold() for name in taken}
    names = (stem, *(f"{stem}_{number}" for number in range(2, len(taken) + 3)))
    return next(name for name in names if name.casefold() not in folded)
