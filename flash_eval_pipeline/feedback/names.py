"""Imported names that are nearly known ones. The metrics would count each as a thing of its own."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches

from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.interactions import Interaction
from flash_eval_pipeline.reporting.formats import count

_LIKENESS = 0.8
_MOST_NAMES = 100  # of each kind, since a column that was mapped wrongly may hold a name for every row


class Names:
    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self._rows = {kind: Counter[str]() for kind in ("model", "experiment", "surface")}
        self._new_rows = Counter[tuple[str, str]]()

    def note(self, each: Interaction, *, is_new: bool) -> None:
        named = ("model", each.model), ("model", each.arm), ("experiment", each.experiment_id)
        for kind, name in {*named, ("surface", each.surface)}:
            if name:
                self._rows[kind][name] += 1
                self._new_rows[kind, name] += is_new

    def near_misses(self) -> Iterator[str]:
        """A name is known if the contract has it, also as a provider's name for a model, or if more rows have it."""
        contract = self._contract
        sections = [list(contract.models), list(contract.experiments), list(contract.surfaces)]
        for kind, keys in zip(self._rows, sections, strict=True):
            known = {_bare(key): key for key in keys}
            if kind == "model":
                known = {_bare(model.model): key for key, model in contract.models.items() if model.model} | known
            for name, _ in self._rows[kind].most_common(_MOST_NAMES):
                if name in keys:
                    continue
                nearest = get_close_matches(_bare(name), known, n=1, cutoff=_LIKENESS)
                if not nearest:
                    known[_bare(name)] = name
                elif rows := self._new_rows[kind, name]:
                    yield (
                        f"The {kind} {name!r}, in {count(rows, 'row')}, is counted by itself. "
                        f"Did you mean {known[nearest[0]]!r}?"
                    )


def _bare(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())
