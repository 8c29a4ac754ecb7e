"""One model, called asynchronously: limits, retries, timing and cost. It stores nothing."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import Protocol

import httpx2
from pydantic import ValidationError
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_exponential, wait_random

from flash_eval_pipeline.core.calls import Call, CallResult, NoAnswer, Response
from flash_eval_pipeline.core.contract.models import Model, Settings
from flash_eval_pipeline.core.prices import PricePeriod
from flash_eval_pipeline.core.requests import Request
from flash_eval_pipeline.core.text import storable
from flash_eval_pipeline.llm import faults, throttle
from flash_eval_pipeline.llm.estimates import likely_usage
from flash_eval_pipeline.llm.faults import Fault, FaultKind
from flash_eval_pipeline.llm.outage import OutageWatch
from flash_eval_pipeline.llm.providers import endpoint_of, provider_of
from flash_eval_pipeline.llm.throttle import Stopped, Throttle
from flash_eval_pipeline.llm.timing import take_turn
from flash_eval_pipeline.llm.waking import Waker
from flash_eval_pipeline.llm.wire import Stopwatch, Wire, stopwatch

_QUOTED_CHARS = 200
_PARTICULARS = re.compile(r"\breq_\w+|\b\d[\d,]{3,}\b")  # request ids and token counts


class Purse(Protocol):
    async def reserve(self, call: Call) -> float:
        """Set the attempt's worst case aside, or raise `Stopped`."""

    def settle(self, call: Call, reserved_usd: float, answer: Response | None) -> None: ...


class ModelClient:
    """Make it inside the event loop that will use it, and `close` it there.

    With `stop_when_down`, a fatal fault or a lasting outage ends all later calls too, as suits a batch.
    `prices` may be replaced at any time, such as when the day changes.
    """

    def __init__(
        self,
        key: str,
        model: Model,
        prices: PricePeriod | None,
        *,
        purse: Purse | None = None,
        stop_when_down: bool = False,
    ) -> None:
        self.prices = prices
        self._key = key
        self._purse = purse
        self._timeout_ms = model.timeout_s * 1000
        self._outage = OutageWatch(model) if stop_when_down else None
        self._throttle = Throttle(model)
        self._output_tokens: int | None = None
        self._provider = provider_of(model)
        self._endpoint = endpoint_of(key, model)
        wire = Wire(self._endpoint.address, model.timeout_s)
        self._http = httpx2.AsyncClient(transport=wire)
        patient = stop_when_down or model.max_attempts > 1  # a live call with a fallback has one attempt
        self._waker = Waker(wire, self._endpoint, model.longest_start_s, patient) if model.longest_start_s else None
        self._send = self._provider.connect(self._endpoint, self._http)
        first_s = throttle.FIRST_WAIT_S
        self._retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, Fault) and error.worth_retrying),
            stop=stop_after_attempt(model.max_attempts),
            wait=wait_exponential(first_s / 2, throttle.LONGEST_BACK_OFF_S) + wait_random(0, first_s),
            sleep=self._throttle.sleep,
            reraise=True,
        )

    async def warm_up(self) -> None:
        """Take a request through the SDK without sending it, so that its lazy imports delay no real call."""
        await self._send(Call(self._key, "", Request.plain(".", Settings())))

    async def answer(self, call: Call, on_timeout: Callable[[float], None] = lambda _: None) -> CallResult:
        """`on_timeout` is told of each attempt that times out, with the milliseconds that it was given."""
        failures: list[Fault] = []

        def on_failure(fault: Fault) -> None:
            failures.append(fault)
            if fault.kind is FaultKind.SILENT:
                on_timeout(self._timeout_ms)

        result = await self._retried(call, on_failure)
        timeouts = sum(fault.kind is FaultKind.SILENT for fault in failures)
        if not failures:
            return result
        attempts = len(failures) + isinstance(result, Response)
        return replace(result, attempts=attempts, timeouts=timeouts, timeout_ms=self._timeout_ms if timeouts else None)

    async def _retried(self, call: Call, on_failure: Callable[[Fault], None]) -> CallResult:
        try:
            async for attempt in self._retrying.copy():
                with attempt:
                    return await self._attempt(call, attempt.retry_state.attempt_number, on_failure)
        except Fault as fault:
            return NoAnswer(self._reason(fault))
        except Stopped as stopped:
            self.stop(str(stopped))
            return NoAnswer(str(stopped))
        raise AssertionError("the last attempt returns or raises")

    def stop(self, reason: str) -> None:
        """Start no further attempt. Those in flight still land."""
        self._throttle.stop(reason)

    @property
    def stop_reason(self) -> str | None:
        return self._throttle.stop_reason

    async def close(self) -> None:
        if self._waker:
            self._waker.close()
        await self._http.aclose()

    async def _attempt(self, call: Call, number: int, on_failure: Callable[[Fault], None]) -> Response:
        async with self._throttle.slot(retry=number > 1):
            reserved_usd = await self._purse.reserve(call) if self._purse else 0.0
            answer = None
            try:
                answer = await self._paced(call, number, on_failure)
                return answer
            finally:
                if self._purse:
                    self._purse.settle(call, reserved_usd, answer)

    async def _paced(self, call: Call, number: int, on_failure: Callable[[Fault], None]) -> Response:
        likely = likely_usage(call, self._output_tokens)
        await self._wait_for_server(number)
        await self._throttle.pace(likely.total_tokens)
        await take_turn()
        self._throttle.check()
        started = monotonic()
        try:
            answer = await self._exchange(call, number)
        except Fault as fault:
            on_failure(fault)
            self._note_failure(fault, number, started)
            raise
        self._throttle.recover()
        if self._waker:
            self._waker.note(answered=True)
        if self._outage:
            self._outage.answered()
        if answer.usage:
            self._throttle.count_tokens(answer.usage.total_tokens - likely.total_tokens)
            self._output_tokens = answer.usage.output_tokens
        return answer

    async def _wait_for_server(self, number: int) -> None:
        try:
            if self._waker:
                await self._waker.wait()
        except Fault as fault:
            self._note_failure(fault, number, monotonic())
            raise

    async def _exchange(self, call: Call, number: int) -> Response:
        token = stopwatch.set(watch := Stopwatch())
        try:
            answer = self._read(await self._send(call))
        except Exception as error:
            if isinstance(error.__cause__, Fault):  # an SDK has wrapped what the transport raised
                raise error.__cause__ from None
            raise
        finally:
            stopwatch.reset(token)
        return replace(
            answer,
            text=storable(answer.text),
            cost_usd=self.prices.call_cost_usd(answer.usage) if self.prices and answer.usage else None,
            latency_ms=None if watch.latency_ms is None else round(watch.latency_ms, 3),
            lag_ms=round(watch.lag_ms, 3),
            attempts=number,
        )

    def _read(self, body: bytes | str) -> Response:
        try:
            document = json.loads(body)
        except (ValueError, RecursionError):
            document = None
        if isinstance(document, dict) and document.get("error"):
            raise faults.from_error_body(document)
        try:
            return self._provider.read(document)
        except ValidationError:
            remedy = "Check `provider` and `base_url`, and run the same command again."
            raise Fault(FaultKind.TRANSIENT, "the reply was not in the provider's format", remedy) from None

    def _note_failure(self, fault: Fault, number: int, started: float) -> None:
        if self._waker:
            self._waker.note(answered=False)
        if fault.kind in (FaultKind.BUSY, FaultKind.UNREACHABLE):
            self._throttle.back_off(fault, started)
        if self._outage and self._outage.is_down(fault, number, self._throttle.back_offs):
            self.stop(self._reason(fault))
        self._throttle.check()

    def _reason(self, fault: Fault) -> str:
        said = fault.said
        for secret in self._endpoint.secrets:
            said = said.replace(secret, "[secret]")
        if fault.kind is FaultKind.REJECTED:
            said = _PARTICULARS.sub("…", said)
        said = "".join(filter(str.isprintable, " ".join(said.split())[:_QUOTED_CHARS]))
        quoted = f': "{said}"' if said else ""
        return f"{fault.cause[0].upper()}{fault.cause[1:]}{quoted}. {fault.remedy}"
