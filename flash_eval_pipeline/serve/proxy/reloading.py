"""The last good contract, and the watch for an edited one."""

import subprocess
import sys
from pathlib import Path

from flash_eval_pipeline.core.contract import Contract, load_contract
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.serve import approvals
from flash_eval_pipeline.serve.dispatcher import Dispatcher
from flash_eval_pipeline.serve.recorder import logger

POLL_S = 0.5

_BESIDE_THE_CONTRACT = ("contract.lock", ".env")  # A new policy changes the one, and a new key the other.


class Reloader:
    def __init__(self, file: Path | None) -> None:
        self._file = load_contract(file).file
        self._loaded = self._seen = self._versions()
        self.dispatcher = _prepared(load_contract(self._file))
        self._uncallable = self.dispatcher.uncallable  # It is asked now, since an edited .env changes the answer.
        self.is_quiet = False  # Of several processes, one speaks.

    def poll(self) -> bool:
        """Whether `dispatcher` is a new one. Files are read once they stand still, so as not to catch half an edit."""
        before, self._seen = self._seen, self._versions()
        if self._seen != before or self._seen == self._loaded:
            return False
        self._loaded = self._seen
        try:
            dispatcher = _prepared(load_contract(self._file))
            for key in dispatcher.uncallable.keys() - self._uncallable.keys():
                raise FlashEvalError(dispatcher.uncallable[key])
        except Exception as error:  # Whatever is wrong with an edit, users are still served.
            self._say(f"The edited contract was refused, and the last good one is still served. {error}")
            return False
        self.dispatcher, self._uncallable = dispatcher, dispatcher.uncallable
        self._say(f"{self._file.name} was read again.")
        return True

    def check_approvals(self) -> None:
        if not self.is_quiet and approvals.has_records_to_check(self.dispatcher.contract):
            subprocess.run([sys.executable, "-P", "-m", approvals.__name__, self._file], check=False)

    def _versions(self) -> list[tuple[int, int, int] | None]:
        return [_version(path) for path in (self._file, *(self._file.parent / name for name in _BESIDE_THE_CONTRACT))]

    def _say(self, message: str) -> None:
        if not self.is_quiet:
            logger.warning("%s", message)


def _version(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _prepared(contract: Contract) -> Dispatcher:
    if not contract.surfaces:
        raise FlashEvalError(f"{contract.file.name} has no `surfaces` to serve. Add one, such as chat: {{model: KEY}}.")
    dispatcher = Dispatcher(contract)
    for surface, evaluated in dispatcher.evaluated.items():
        for key in evaluated.with_prompts_of_their_own():
            raise FlashEvalError(
                f"surfaces.{surface}: '{key}' was evaluated with prompts of its own, and the proxy sends the "
                "application's. Call this surface through `Gateway`, or evaluate the model with production's prompts."
            )
    return dispatcher
