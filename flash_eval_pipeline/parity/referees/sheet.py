"""The sheet on which people rule on disagreements."""

from collections.abc import Sequence
from pathlib import Path

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.parity.referees.disagreements import Disagreement
from flash_eval_pipeline.parity.referees.people import Docket
from flash_eval_pipeline.scorers.judge import CHOICES, Preference
from flash_eval_pipeline.storage.files import Row, read_rows
from flash_eval_pipeline.storage.sheets import write_sheet

_COLUMNS = ("operation", "pair", "input_id", "input", "answer_a", "answer_b", "preferred")


def export_disagreements(path: Path, dockets: Sequence[Docket]) -> int:
    """Those that have no ruling yet."""
    if path.exists():
        raise FlashEvalError(f"{path} exists, and may hold rulings. Choose another name, or delete it.")
    rows = []
    for docket in dockets:
        done = docket.choices()
        pending = (each for each in docket.batch if each.key not in done)
        rows += [(docket.operation, each.key, each.input_id, each.task, *each.shown, None) for each in pending]
    if not rows:
        raise FlashEvalError("No disagreement awaits a ruling. To change one, open the page and go back to it.")
    write_sheet(path, _COLUMNS, rows)
    return len(rows)


def read_choices(path: Path, dockets: Sequence[Docket]) -> dict[str, dict[str, Preference]]:
    """By operation and key, the sides chosen. Blank rows are passed over."""
    choices: dict[str, dict[str, Preference]] = {docket.operation: {} for docket in dockets}
    for row in read_rows(path, columns=["input_id", "preferred"]):
        if not (typed := (row.text("preferred") or "").strip()):
            continue
        choice = CHOICES.get(typed.casefold())
        if choice is None:
            raise FlashEvalError(f"{row.where}, field 'preferred': {typed[:40]!r} is not a, b or tie.")
        operation, key = _asked_in(row, dockets)
        if choices[operation].setdefault(key, choice) != choice:
            raise FlashEvalError(f"{row.where}: an earlier row rules otherwise on the same two answers. Keep one.")
    if not any(choices.values()):
        raise FlashEvalError(f"{path.name} holds no ruling. Write a, b or tie in the column 'preferred'.")
    return choices


def _asked_in(row: Row, dockets: Sequence[Docket]) -> tuple[str, str]:
    """By the column `pair`; in a sheet without it, by the sample and its two answers."""
    operation, key = row.identifier("operation"), (row.identifier("pair") or "").lower()
    found = [
        (docket.operation, each.key)
        for docket in dockets
        if operation is None or operation.casefold() == docket.operation.casefold()
        for each in docket.batch
        if (each.key == key if key else _shows(row, each))
    ]
    if len(found) != 1:
        raise FlashEvalError(
            f"{row.where}: this is not one of the disagreements that people are asked about. Check --operation and "
            "--date, and change no column but 'preferred'."
        )
    return found[0]


def _shows(row: Row, pair: Disagreement) -> bool:
    if row.identifier("input_id") != pair.input_id:
        return False
    sides = ((row.text(column) or "").removeprefix("'") for column in ("answer_a", "answer_b"))
    return [text.split() for text in sides] == [text.removeprefix("'").split() for text in pair.shown]
