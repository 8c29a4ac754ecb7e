"""What changed since a challenger's last try."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flash_eval_pipeline.parity.lock_file import changes
from flash_eval_pipeline.parity.rules import Rules
from flash_eval_pipeline.parity.tables import Score
from flash_eval_pipeline.storage.tables import Table

_LAST_TRY = Table("last_try", Score)


@dataclass(frozen=True)
class Change:
    """Two tries may stop at different rows, so only those that both answered are compared."""

    edits: list[str]
    rows: int
    mended: int
    newly_flagged: int


def remember(
    output: Path, operation: str, key: str, rules: Rules, scores: Sequence[Score], fault: str
) -> Change | None:
    """Keep this try for the next one, and compare it with the last. A try without answers replaces nothing.

    `fault` says what the scores' flags stand for. Two tries are compared only where that is the same.
    """
    path = output / _LAST_TRY.name / operation / f"{key}.parquet"
    setup = rules.models[key].model_dump(mode="json", exclude={"price"}) | {
        "scoring": rules.scoring.model_dump(mode="json")
    }
    if not (answered := [score for score in scores if score.flagged is not None]):
        return None
    last = _LAST_TRY.read_file(path) if path.exists() else None
    _LAST_TRY.write_file(path, answered, {"setup": setup, "fault": fault})
    if last is None or last.meta.get("fault") != fault:
        return None
    before = {score.input_id: score.flagged for score in last.rows}
    pairs = Counter((before[score.input_id], score.flagged) for score in answered if score.input_id in before)
    return Change(list(changes(key, last.meta["setup"], setup)), pairs.total(), pairs[True, False], pairs[False, True])
