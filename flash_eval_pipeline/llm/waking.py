"""Waits for a server that scales to zero, so that its cold start is in no call's latency."""

import asyncio
from time import monotonic

from flash_eval_pipeline.llm.faults import Fault, FaultKind
from flash_eval_pipeline.llm.providers.base import Endpoint
from flash_eval_pipeline.llm.wire import Wire

POLL_S = 2.0
_WARM_S = 20.0  # for this long after it answers, a server is taken to be up
_STARTING = (None, 303, 408, 502, 503, 504)  # None: no reply. Modal sends 303 for a request that it has held long.


class Waker:
    """Asks for the list of models, which starts the server and generates nothing. Unless `patient`, it asks once."""

    def __init__(self, wire: Wire, endpoint: Endpoint, limit_s: float, patient: bool) -> None:
        self._wire, self._limit_s, self._patient = wire, limit_s, patient
        self._url = f"{endpoint.address}/models"
        self._headers = ({"Authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}) | endpoint.headers
        self._warm_until = 0.0
        self._waking: asyncio.Task[bool] | None = None

    def note(self, *, answered: bool) -> None:
        self._warm_until = monotonic() + _WARM_S if answered else 0.0

    async def wait(self) -> None:
        """All calls share one wait."""
        if monotonic() < self._warm_until:
            return
        if self._waking is None or self._waking.done():
            self._waking = asyncio.create_task(self._wake())
        if not await asyncio.shield(self._waking):
            cause = f"the server did not start within {self._limit_s:g} s" if self._patient else "the server is cold"
            raise Fault(FaultKind.FATAL, cause, "Check its logs and `base_url`, or raise `cold_start_s`.")

    def close(self) -> None:
        if self._waking:
            self._waking.cancel()

    async def _wake(self) -> bool:
        try:
            async with asyncio.timeout(self._limit_s):
                while await self._wire.status_of(self._url, self._headers) in _STARTING:
                    if not self._patient:
                        return False
                    await asyncio.sleep(POLL_S)
        except TimeoutError:
            return False
        self.note(answered=True)  # a refusal too: the call itself then says what is wrong
        return True
