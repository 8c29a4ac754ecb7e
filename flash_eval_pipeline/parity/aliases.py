"""The alias table: reading it, and finding candidates for it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.scorers.entities import look_alike
from flash_eval_pipeline.scorers.text import normalise
from flash_eval_pipeline.storage.files import read_rows

_NAMES_SCANNED = 600


def read_aliases(path: Path) -> dict[str, str]:
    """Normalised alias to its final canonical name."""
    direct: dict[str, str] = {}
    places: dict[str, str] = {}
    for row in read_rows(path, columns=["alias", "canonical"]):
        alias, canonical = (normalise(row.text(field) or "") for field in ("alias", "canonical"))
        if not (alias and canonical):
            empty = "canonical" if alias else "alias"
            raise FlashEvalError(f"{row.where}: `{empty}` holds no letter or digit. Fill it or drop the row.")
        if alias == canonical:
            continue
        if direct.setdefault(alias, canonical) != canonical:
            raise FlashEvalError(
                f"{row.where}: '{alias}' means '{canonical}' here, but '{direct[alias]}' at {places[alias]}. Keep one."
            )
        places.setdefault(alias, row.where)
    return {alias: _resolve(alias, direct, places[alias]) for alias in sorted(direct)}


def _resolve(alias: str, direct: Mapping[str, str], where: str) -> str:
    chain = [alias]
    while chain[-1] in direct:
        chain.append(direct[chain[-1]])
        if chain[-1] in chain[:-1]:
            raise FlashEvalError(f"{where}: the aliases form a cycle ({' > '.join(chain)}). Remove one row.")
    return chain[-1]


@dataclass(frozen=True)
class Suggestion:
    alias: str
    canonical: str
    alias_count: int
    canonical_count: int


def suggest_aliases(names: Iterable[str], known: Mapping[str, str]) -> list[Suggestion]:
    """Pairs among the commonest names that look like one, and that the table does not join yet."""
    spellings = Counter(names)
    counts: Counter[str] = Counter()
    spelling_of: dict[str, str] = {}
    for spelling, count in spellings.most_common():
        counts[normalise(spelling)] += count
        spelling_of.setdefault(normalise(spelling), spelling)
    commonest = sorted((name for name, _ in counts.most_common(_NAMES_SCANNED) if name), key=len)
    found = [
        Suggestion(spelling_of[short], spelling_of[long], counts[short], counts[long])
        for short, long in combinations(commonest, 2)
        if short not in known
        and known.get(long) != short
        and (f" {short} " in f" {long} " or look_alike(spelling_of[short], spelling_of[long]))
    ]
    return sorted(found, key=lambda pair: (-pair.alias_count - pair.canonical_count, pair.alias))
