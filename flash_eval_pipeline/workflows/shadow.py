"""The shadow checks of every watched surface, from the log to their two tables."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.parity.cascades.sizing import cascade_gates
from flash_eval_pipeline.parity.lock_file import read_lock
from flash_eval_pipeline.parity.rules import rules_of
from flash_eval_pipeline.parity.shadow.scoring import watched_models
from flash_eval_pipeline.parity.shadow.tables import SHADOW_CHECKS, SHADOW_DAYS, ShadowCheck, ShadowDay
from flash_eval_pipeline.parity.shadow.watching import Limit, Moved, Watch, daily_rows
from flash_eval_pipeline.storage.atomic import exclusive
from flash_eval_pipeline.storage.interactions.log import shadow_log
from flash_eval_pipeline.storage.interactions.shadow import read_pairs
from flash_eval_pipeline.storage.tables import Table
from flash_eval_pipeline.workflows.approved import approved_finding

Row = TypeVar("Row")


def check_surfaces(contract: Contract) -> tuple[list[ShadowDay], list[ShadowCheck]]:
    """Read the log, and store both tables. No model is called."""
    output = contract.output_dir
    with exclusive(output, "shadow"):
        logged = read_pairs(output, with_text=False)
        days = _with_deleted_days(output, [row for pairs in logged.values() for row in daily_rows(pairs)])
        before = {(each.surface, each.model): each for each in stored_rows(SHADOW_CHECKS, output)}
        checks = []
        for surface, operation, model in _watched(contract):
            pairs, earlier = logged.get((surface, model), []), before.get((surface, model))
            version = pairs[-1].version if pairs else earlier.version if earlier else None
            own_days = [day for day in days if (day.surface, day.model, day.version) == (surface, model, version)]
            own_pairs = [pair for pair in pairs if pair.version == version]
            limit, approved = _limit(contract, surface, operation, model), _approved_moves(contract, operation, model)
            checks.append(
                Watch(surface, operation, model, version, own_pairs, own_days, limit, approved).check(earlier)
            )
        SHADOW_DAYS.write_file(SHADOW_DAYS.path(output, {}), days, {})
        SHADOW_CHECKS.write_file(SHADOW_CHECKS.path(output, {}), checks, {})
    return days, checks


def stored_rows(table: Table[Row], output: Path) -> list[Row]:
    return table.read(output, {}).rows if table.path(output, {}).exists() else []


def _watched(contract: Contract) -> Iterator[tuple[str, str, str]]:
    """A surface that serves only the baseline has a row too, which says so."""
    for name, surface in contract.surfaces.items():
        if surface.shadow:
            yield from (
                (name, str(surface.operation), key) for key in watched_models(contract, name) or [surface.model]
            )


def _with_deleted_days(output: Path, logged: list[ShadowDay]) -> list[ShadowDay]:
    """Days whose files are gone keep their counts. Otherwise each deletion would be a new chance of a false alarm."""
    first_file = min((path.name for path in shadow_log(output).files()), default=None)
    days = {(row.day, row.surface, row.model, row.version): row for row in logged}
    for row in stored_rows(SHADOW_DAYS, output):
        key = row.day, row.surface, row.model, row.version
        is_deleted = first_file is None or str(row.day) < first_file[:10]
        if is_deleted and (key not in days or days[key].sampled < row.sampled):
            days[key] = row
    return [days[key] for key in sorted(days)]


def _approved_moves(contract: Contract, operation: str, key: str) -> Moved | None:
    if not contract.models[key].first:
        return None
    finding = approved_finding(contract, operation, key)
    return Moved(finding.cascade.moved, finding.tally.answered) if finding and finding.cascade else Moved()


def _limit(contract: Contract, surface: str, operation: str, key: str) -> Limit:
    rules = read_lock(contract).rules_of(operation) or rules_of(contract, operation)
    if key == rules.baseline:
        return Limit(None, "The surface serves the baseline itself, so there is nothing to compare.")
    if contract.models[key].first or rules.gates.standard == "parity":
        share = cascade_gates(rules.gates).max_flagged_share
    elif finding := approved_finding(contract, operation, key):
        slices = contract.surfaces[surface].slices.get(key, [])
        tallies = [finding.slices[name] for name in slices if name in finding.slices] or [finding.tally]
        share = max(each.flagged_interval[1] if each.flagged_interval else 1 for each in tallies)
    else:
        return Limit(None, f"Under no_worse the limit comes from an approved record, and '{key}' has none.")
    if share == 1:
        return Limit(None, "The limit is a flagged share of 100%, as is usual for free text. Watch users' feedback.")
    return Limit(share)
