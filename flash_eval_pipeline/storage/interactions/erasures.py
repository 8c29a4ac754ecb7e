"""The record of who was erased, which keeps a later import from bringing them back."""

from datetime import datetime
from pathlib import Path

from flash_eval_pipeline.core.hashing import fingerprint
from flash_eval_pipeline.core.interactions import Feedback, Interaction, ShadowPair
from flash_eval_pipeline.core.record import Record
from flash_eval_pipeline.storage.audit_log import AuditLog
from flash_eval_pipeline.storage.interactions.log import folder_of


class Erasure(Record):
    user_hash: str
    time: datetime
    trace_ids: list[str]
    still_held_in: list[str]


def erasure_ledger(output: Path) -> AuditLog[Erasure]:
    return AuditLog(folder_of(output) / "erasures.jsonl", Erasure)


def user_hash(user_id: str) -> str:
    return fingerprint(user_id)


class Erased:
    """What erasures cover: all that a user did until then. What they do afterwards is logged as usual."""

    def __init__(self, output: Path) -> None:
        self._log = erasure_ledger(output)
        erasures = sorted(self._log.read(), key=lambda erasure: erasure.time)
        self._until = {erasure.user_hash: erasure.time for erasure in erasures}
        self.trace_ids = {trace_id for erasure in erasures for trace_id in erasure.trace_ids}

    def covers(self, interaction: Interaction | ShadowPair) -> bool:
        if not (self._until and interaction.user_id):
            return False
        until = self._until.get(user_hash(interaction.user_id))
        return until is not None and (interaction.time <= until or interaction.trace_id in self.trace_ids)

    def refuses(self, entry: Interaction | Feedback | ShadowPair) -> bool:
        """A call that ends after its user's erasure joins the record, so that feedback on it is refused too."""
        if entry.trace_id in self.trace_ids:
            return True
        if isinstance(entry, Feedback) or not (entry.user_id and self.covers(entry)):
            return False
        user = user_hash(entry.user_id)
        late = Erasure(user_hash=user, time=self._until[user], trace_ids=[entry.trace_id], still_held_in=[])
        self._log.append([late])
        return True
