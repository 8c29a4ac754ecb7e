"""Makes a step's outstanding calls, all models at once, and journals each answer as it arrives."""

import asyncio
import random
from collections import Counter
from collections.abc import Coroutine, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.core.calls import Call, CallResult, CallState, NoAnswer, Response
from flash_eval_pipeline.core.contract.models import Model
from flash_eval_pipeline.core.prices import PricePeriod
from flash_eval_pipeline.llm.budget import Budget, charge_usd
from flash_eval_pipeline.llm.client import ModelClient
from flash_eval_pipeline.storage.journal import Appender, Entry, Journal, TimeoutLog

_WAITING_CALLS = 128  # per model, beside those in flight: a call that waits to retry holds up no other
_LANDING_S = 2  # how long an interrupted batch waits for calls in flight, which are paid for anyway
_SYNC_EVERY_S = 1


@dataclass(frozen=True)
class Work:
    """One model's outstanding calls, by journal key."""

    model: Model
    prices: PricePeriod | None
    calls: dict[str, Call]


class Batch:
    def __init__(self, work: dict[str, Work], journal: Journal, appender: Appender, cap_usd: float | None):
        prices = {name: each.prices for name, each in work.items() if each.prices}
        self._budget = None if cap_usd is None else Budget(cap_usd, journal, prices)
        self._work = work
        self._appender = appender
        self._timeouts = TimeoutLog(journal.path)
        self._clients: dict[str, ModelClient] = {}
        self.replies: dict[str, CallResult] = {}
        self.answered: Counter[str] = Counter()
        self.unanswered: Counter[str] = Counter()
        self.interrupted = False  # any thread may set it

    async def connect(self, closing: AsyncExitStack) -> None:
        """All imports and set-up, before the first call is timed."""
        if self._budget:
            closing.callback(self._budget.close)
        for name, work in self._work.items():
            client = ModelClient(name, work.model, work.prices, budget=self._budget, stop_when_down=True)
            closing.push_async_callback(client.close)
            await client.warm_up()
            self._clients[name] = client

    async def run(self) -> None:
        workers = [] if self.interrupted else [asyncio.create_task(worker) for worker in self._workers()]
        everyone = asyncio.gather(*workers)
        syncing = asyncio.create_task(self._keep_syncing())
        try:
            while not (everyone.done() or self.interrupted):
                await asyncio.wait([everyone], timeout=0.05)
            self._stop_all()
            if workers:
                await asyncio.wait(workers, timeout=_LANDING_S)
            if everyone.done():
                everyone.result()
        finally:
            for task in (syncing, *workers):
                task.cancel()
            await asyncio.gather(everyone, syncing, *workers, return_exceptions=True)

    def _workers(self) -> Iterator[Coroutine[None, None, None]]:
        for name, work in self._work.items():
            # Mixed, so that a stretch of bad inputs is not taken for an outage.
            queue = list(work.calls.items())
            random.Random(0).shuffle(queue)
            for _ in range(min(len(queue), work.model.concurrency + _WAITING_CALLS)):
                yield self._work_through(queue, self._clients[name])

    async def _work_through(self, queue: list[tuple[str, Call]], client: ModelClient) -> None:
        while queue:
            key, call = queue.pop()
            state = CallState(on_timeout=partial(self._timeouts.add, key))
            reply = NoAnswer(client.stop_reason) if client.stop_reason else await client.answer(call, state)
            reply = self._timeouts.counted_in(key, reply)
            if isinstance(reply, Response):
                self._journal(key, call, reply)
            self.replies[key] = reply
            (self.answered if isinstance(reply, Response) else self.unanswered)[call.model] += 1

    def _journal(self, key: str, call: Call, answer: Response) -> None:
        self._appender.append(
            Entry(
                key=key,
                model=call.model,
                input_id=call.input_id,
                repeat=call.repeat,
                answered_at=clock.now(),
                charged_usd=charge_usd(call, answer, self._work[call.model].prices),
                answer=answer,
            )
        )
        if self._appender.failure:
            self._stop_all()

    async def _keep_syncing(self) -> None:
        while True:
            await asyncio.sleep(_SYNC_EVERY_S)
            await asyncio.to_thread(self._appender.sync)

    def _stop_all(self) -> None:
        for client in self._clients.values():
            client.stop("The run was stopped. The same command resumes.")
