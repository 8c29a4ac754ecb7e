"""The baseline's side of a shadow check, paid for within the surface's daily cap."""

import asyncio
from dataclasses import dataclass, field
from functools import cache

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.core.calls import Call, CallState, NoAnswer, Response
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.interactions import ShadowPair
from flash_eval_pipeline.llm.estimates import worst_cost_usd
from flash_eval_pipeline.llm.pricing import prices_on
from flash_eval_pipeline.serve.clients import Clients
from flash_eval_pipeline.storage.interactions.shadow import DailyCap

_IN_FLIGHT = 16
_NO_PRICE = "The baseline's price is unknown, so no cap could hold. Give its `price`, or `shadow_budget_usd: null`."


@dataclass
class _Queue:
    """One surface's calls in one event loop."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    landed: asyncio.Event = field(default_factory=asyncio.Event)
    in_flight: int = 0
    dearest_usd: float | None = None  # of the answers so far


class ShadowCalls:
    """It has connections of its own, so that its calls take no place in the queue from a user's."""

    def __init__(self, contract: Contract) -> None:
        self._contract, self._clients = contract, Clients(contract)
        self._prices_on = cache(lambda key, day: prices_on(contract.model(key), day))
        self._queues: dict[tuple[asyncio.AbstractEventLoop, str], _Queue] = {}

    async def warm_up(self, key: str) -> None:
        await self._clients.warm_up(key, True)
        if key in self._contract.models:
            self._prices_on(key, clock.today())

    async def close(self) -> None:
        await self._clients.close()

    async def ask(self, call: Call, pair: ShadowPair) -> Response | None:
        """The pair is told what was spent, and why no answer came."""
        cap_usd, today = self._contract.surfaces[pair.surface].shadow_budget_usd, clock.today()
        prices = self._prices_on(call.model, today) if call.model in self._contract.models else None
        if cap_usd is not None and not prices:
            pair.reason = _NO_PRICE
            return None
        cap = DailyCap(self._contract.output_dir, pair.surface, today, cap_usd) if cap_usd is not None else None
        queue = self._queue(pair.surface)
        reserved_usd = await _admitted(queue, cap, worst_cost_usd(call, prices) if prices else 0.0)
        if reserved_usd is None:
            pair.outcome = "capped"
            return None
        try:
            pair.spent_usd, state = reserved_usd if prices else None, CallState()
            answer = await self._clients.ask(call, state, has_fallback=True)  # which makes one attempt
            if isinstance(answer, NoAnswer):
                pair.reason = answer.reason.partition(': "')[0]  # A server's own words may repeat the prompt.
                if not state.attempts or (state.status or 0) >= 400:  # Any other may have been billed.
                    pair.spent_usd = 0.0
            else:
                pair.spent_usd = pair.spent_usd if answer.cost_usd is None else answer.cost_usd
                queue.dearest_usd = max(queue.dearest_usd or 0, pair.spent_usd or 0)
            if cap:
                await asyncio.to_thread(cap.settle, reserved_usd, pair.spent_usd or 0)
        finally:
            queue.in_flight -= 1
            queue.landed.set()
        return answer if isinstance(answer, Response) else None

    def _queue(self, surface: str) -> _Queue:
        if (key := (asyncio.get_running_loop(), surface)) not in self._queues:
            for ended in [each for each in list(self._queues) if each[0].is_closed()]:
                self._queues.pop(ended, None)
        return self._queues.setdefault(key, _Queue())


async def _admitted(queue: _Queue, cap: DailyCap | None, worst_usd: float) -> float | None:
    """What was reserved for a call, once it may go, or None if the cap has no room even with nothing in flight.

    A server may bill more than we can see, such as its own prompt. So calls go singly until one is answered.
    """
    async with queue.turn:
        while True:
            queue.landed.clear()
            in_flight, worst_usd = queue.in_flight, max(worst_usd, queue.dearest_usd or 0)
            has_place = in_flight < (1 if queue.dearest_usd is None else _IN_FLIGHT)
            if has_place and (not cap or await asyncio.to_thread(cap.reserve, worst_usd)):
                queue.in_flight += 1
                return worst_usd
            if not in_flight:
                return None
            await queue.landed.wait()
