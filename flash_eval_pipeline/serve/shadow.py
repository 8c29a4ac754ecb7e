"""Shadow checks: the baseline is asked too on a random share of live calls, once the user has their answer."""

import asyncio
import random
from contextlib import suppress
from functools import partial

from flash_eval_pipeline.core.calls import Call, Response
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.interactions import Interaction, ShadowPair
from flash_eval_pipeline.core.requests import Request
from flash_eval_pipeline.parity.shadow.scoring import PairScorer, watched_models
from flash_eval_pipeline.serve.recorder import logger, warn
from flash_eval_pipeline.serve.shadow_calls import ShadowCalls
from flash_eval_pipeline.storage.interactions.writing import TrafficWriter

_MOST_WAITING = 1000
_LAST_WAIT_S = 10
# The system's own generator, since forked workers and an application that sets a seed would all draw alike.
_draw = random.SystemRandom().random


class Shadow:
    """Every call that is drawn ends as one line of the log, whatever becomes of it. Nothing here reaches the user."""

    def __init__(self, contract: Contract) -> None:
        self._contract, self._calls = contract, ShadowCalls(contract)
        self._traffic = TrafficWriter(contract.output_dir)
        self._checks: set[asyncio.Task[None]] = set()
        self._scorers: dict[tuple[str, str], PairScorer] = {}
        self._baselines: dict[str, str] = {}
        for name, surface in contract.surfaces.items():
            for key in watched_models(contract, name) if surface.shadow else ():
                try:
                    self._scorers[name, key] = PairScorer(contract, name, key)
                    self._baselines[name] = str(contract.operation(str(surface.operation)).baseline)
                except FlashEvalError as error:
                    logger.warning("Flash Eval cannot check '%s' on '%s' against the baseline. %s", key, name, error)

    async def start(self) -> None:
        for key in set(self._baselines.values()):
            await self._calls.warm_up(key)

    def draws(self, call: Interaction) -> bool:
        """Whether an answered call is to be checked. A fallback's answer says nothing about the model that failed."""
        is_watched = (call.surface, call.model) in self._scorers and not call.fallback
        return is_watched and _draw() < self._contract.surfaces[call.surface].shadow

    def begin(self, call: Interaction, served: Response, request: Request, *, escalated: bool) -> None:
        """`request` is the baseline's. This returns at once, and the check goes on in a task of its own."""
        scorer = self._scorers[call.surface, call.model]
        pair = ShadowPair(
            trace_id=call.trace_id,
            time=call.time,
            user_id=call.user_id,
            surface=call.surface,
            model=call.model,
            version=scorer.version,
            outcome="unanswered",
        )
        if call.answered_by == self._baselines[call.surface]:
            pair.outcome = "escalated" if escalated else "not_moved"
            self._note_answer(pair, served)
            self._log(pair)
        elif len(self._checks) >= _MOST_WAITING:
            pair.reason = "Too many shadow calls were waiting for the baseline. Lower `shadow`."
            self._log(pair)
        else:
            self._checks.add(check := asyncio.create_task(self._check(pair, served, request, scorer)))
            check.add_done_callback(partial(self._finish, pair))

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        if checks := [check for check in list(self._checks) if check.get_loop() is loop]:
            for late in (await asyncio.wait(checks, timeout=_LAST_WAIT_S))[1]:
                late.cancel()
            await asyncio.wait(checks)
        await self._calls.close()
        with suppress(OSError):
            await asyncio.to_thread(self._traffic.sync)

    async def _check(self, pair: ShadowPair, served: Response, request: Request, scorer: PairScorer) -> None:
        pair.served_model = served.served_model
        if answer := await self._calls.ask(Call(self._baselines[pair.surface], pair.trace_id, request), pair):
            self._note_answer(pair, answer)
            pair.outcome = await asyncio.to_thread(scorer.outcome, served, answer, request)

    def _finish(self, pair: ShadowPair, check: asyncio.Task[None]) -> None:
        self._checks.discard(check)
        if check.cancelled():
            pair.reason = "The application stopped before the baseline had answered."
        elif error := check.exception():
            pair.reason = f"The check failed with {_named(error)}."
            _warn(error)
        self._log(pair)

    def _note_answer(self, pair: ShadowPair, answer: Response) -> None:
        pair.baseline_model, pair.usage, pair.latency_ms = answer.served_model, answer.usage, answer.latency_ms
        if self._contract.log_text and answer.stop == "complete":
            pair.baseline_output = answer.output

    def _log(self, pair: ShadowPair) -> None:
        try:
            self._traffic.add(pair)
        except Exception as error:
            _warn(error)


def _warn(error: BaseException) -> None:
    warn("A shadow check failed with %s. Users' calls go on.", _named(error))


def _named(error: BaseException) -> str:
    """Only the system's own errors are quoted. Any other may repeat a user's text."""
    return f"'{error.strerror}'" if isinstance(error, OSError) and error.strerror else type(error).__name__
