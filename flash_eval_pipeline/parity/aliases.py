"""Reading the alias table."""

from collections.abc import Mapping
from pathlib import Path

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.scorers.readers.version_1 import conventions_of
from flash_eval_pipeline.scorers.rules import LATEST
from flash_eval_pipeline.storage.files import read_rows

_PROBLEMS_SHOWN = 200


def read_aliases(path: Path, version: int = LATEST) -> dict[str, str]:
    """Normalised alias to its final canonical name. Every faulty row is reported at once."""
    normalise = conventions_of(version).normalise
    direct: dict[str, str] = {}
    places: dict[str, str] = {}
    problems = []
    for row in read_rows(path, columns=["alias", "canonical"]):
        alias, canonical = (normalise(row.text(field) or "") for field in ("alias", "canonical"))
        if not (alias and canonical):
            problems.append(
                f"{row.where}: `{'canonical' if alias else 'alias'}` holds no name. Fill it or drop the row."
            )
        elif alias != canonical:
            places.setdefault(alias, row.where)
            if (earlier := direct.setdefault(alias, canonical)) != canonical:
                problems.append(
                    f"{row.where}: '{alias}' means '{canonical}' here, but '{earlier}' at {places[alias]}. Keep one."
                )
    resolved, cycles = _resolve(direct)
    problems += [
        f"{places[each[0]]}: the aliases form a cycle ({' > '.join(each)}). Remove one row." for each in cycles
    ]
    if problems:
        heading = [f"The alias table has {len(problems):,} problems:"] * (len(problems) > 1)
        more = [f"and {len(problems) - _PROBLEMS_SHOWN:,} more."] * (len(problems) > _PROBLEMS_SHOWN)
        raise FlashEvalError("\n  ".join([*heading, *problems[:_PROBLEMS_SHOWN], *more]))
    return dict(sorted(resolved.items()))


def _resolve(direct: Mapping[str, str]) -> tuple[dict[str, str], list[list[str]]]:
    """The end of each alias's chain, and each cycle once."""
    resolved: dict[str, str] = {}
    cycles = []
    for alias in sorted(direct):
        chain: dict[str, int] = {}
        name = alias
        while name in direct and name not in resolved and name not in chain:
            chain[name] = len(chain)
            name = direct[name]
        if name in chain:
            cycles.append([*list(chain)[chain[name] :], name])
        resolved |= dict.fromkeys(chain, resolved.get(name, name))
    return resolved, cycles
