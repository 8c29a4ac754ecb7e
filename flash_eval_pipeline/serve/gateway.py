"""The gateway: the one function that an application calls in place of a provider's SDK."""

import asyncio
import os
from collections.abc import Awaitable, Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, Self

from flash_eval_pipeline.core import calls, clock
from flash_eval_pipeline.core.calls import Call, Message, NoAnswer, Response, Stop
from flash_eval_pipeline.core.contract import Contract, load_contract
from flash_eval_pipeline.core.errors import FlashEvalError, suggest
from flash_eval_pipeline.core.interactions import EVENTS, Event, Feedback, Interaction
from flash_eval_pipeline.core.requests import Request
from flash_eval_pipeline.core.text import storable
from flash_eval_pipeline.serve.clients import Clients
from flash_eval_pipeline.serve.recorder import Recorder
from flash_eval_pipeline.serve.router import Router
from flash_eval_pipeline.serve.served import Served, watchers_of

Messages = Sequence[Mapping[str, str]]

_ROLES = ("system", "developer", "user", "assistant")


@dataclass(frozen=True, slots=True, kw_only=True)
class Reply:
    """A model's answer to a live call."""

    text: str
    model: str  # the contract's key for the model that answered
    trace_id: str  # what `Gateway.feedback` takes
    stop: Stop  # anything but "complete" means that the text is cut off, refused or missing
    fallback: bool  # the assigned model gave no answer, and the surface's fallback did
    cost_usd: float | None


class CallFailed(FlashEvalError):
    """No model answered a live call. The failure is logged under `trace_id`."""

    trace_id: str


class Gateway:
    """Picks the model for each call, makes the call and logs it. Use it in `async with`, once for each process."""

    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self._router = Router(contract)
        self._recorder = Recorder(contract)
        self._clients = Clients(contract)
        self._watchers = watchers_of(contract, self._clients)

    @classmethod
    def from_contract(cls, file: str | Path | None = None) -> Self:
        """Default: FLASH_EVAL_CONTRACT, else contract.yaml. The file is read once, here."""
        return cls(load_contract(file))

    async def __aenter__(self) -> Self:
        """Load the SDKs in use now, which takes seconds, so that no user waits for it."""
        for key, has_fallback in self._router.models_in_use():
            await self._clients.warm_up(key, has_fallback)
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.sleep(0)  # The last answer is still to be shown to the watchers.
        for watcher in self._watchers:
            await watcher.close()
        await self._clients.close()
        await asyncio.to_thread(self._recorder.flush)

    async def route_model(self, surface: str, user_id: str | int | None, experiment_id: str | None = None) -> str:
        """The user's arm in the named experiment; with none named, or one that is not active, the surface's model."""
        usual = self._router.surface(surface).model
        return self._router.arm(surface, _text(user_id), experiment_id) or usual

    async def call_llm(
        self,
        surface: str,
        prompt: str | Messages | None = None,
        *,
        messages: Messages | None = None,
        user_id: str | int | None = None,
        topic: str | None = None,
        context: Any = None,
        preferences: Any = None,
    ) -> Reply:
        """Ask the surface's model, or the user's arm in its active experiment. Raises `CallFailed`.

        `topic`, `context` and `preferences` are logged, and not sent to the model.
        """
        usual, user = self._router.surface(surface), _text(user_id)
        experiment_id = self._router.active_experiment(surface)
        arm = self._router.arm(surface, user, experiment_id)
        interaction = Interaction(
            trace_id=os.urandom(16).hex(),
            time=clock.now(),
            user_id=user,
            surface=surface,
            model=arm or usual.model,
            topic=_text(topic),
            messages=_conversation(prompt, messages),
            context=context,
            preferences=preferences,
        )
        if arm and experiment_id:
            interaction.experiment_id, interaction.arm = experiment_id, arm
            interaction.weights = self._contract.experiments[experiment_id].arms
        try:
            return await self._serve(interaction, usual.fallback)
        finally:
            if interaction.output is None and not interaction.error:  # cancelled: a slow arm must answer for these
                interaction.error = "The application stopped waiting."
            self._recorder.call(interaction)

    def feedback(self, trace_id: str, event: Event | None = None, user_reply: str | None = None) -> Awaitable[None]:
        """Log what became of a reply, from any process. It is done on return, so awaiting it is optional."""
        if event not in EVENTS and (event or not user_reply):
            raise FlashEvalError(f"'{event}' is not an event. {suggest(str(event), EVENTS)}")
        if not (isinstance(trace_id, str) and trace_id):
            raise FlashEvalError("`feedback` takes the `trace_id` of a reply.")
        reply = _text(user_reply)
        events = (event,) if event else ()
        self._recorder.feedback(Feedback(trace_id=trace_id, time=clock.now(), events=events, user_reply=reply))
        return _Done()

    async def _serve(self, interaction: Interaction, fallback: str | None) -> Reply:
        assigned, started = interaction.model, perf_counter()
        fallback = None if fallback == assigned else fallback
        answer = await self._ask(interaction, has_fallback=bool(fallback))
        failures = []
        if isinstance(answer, NoAnswer) and fallback:
            failures.append(f"{assigned}: {answer.reason}")
            interaction.model, interaction.fallback = fallback, True
            answer = await self._ask(interaction, has_fallback=False)
        if isinstance(answer, NoAnswer):
            interaction.error = " ".join([*failures, f"{interaction.model}: {answer.reason}"])
            failure = CallFailed(f"No model answered on '{interaction.surface}'. {interaction.error}")
            failure.trace_id = interaction.trace_id
            raise failure
        interaction.fallback_reason = failures[0] if failures else None
        interaction.latency_ms = round((perf_counter() - started) * 1000, 3)
        self._show(interaction, answer)
        return _answered(interaction, answer)

    async def _ask(self, interaction: Interaction, *, has_fallback: bool) -> calls.CallResult:
        call = Call(interaction.model, interaction.trace_id, self._request(interaction.model, interaction))
        return await self._clients.ask(call, has_fallback=has_fallback)

    def _request(self, key: str, interaction: Interaction) -> Request:
        return Request.plain(interaction.messages, self._contract.model(key).settings)

    def _show(self, interaction: Interaction, answer: Response) -> None:
        surface = self._router.surface(interaction.surface)
        if not (surface.shadow and surface.operation):
            return
        request = self._request(str(self._contract.operation(surface.operation).baseline), interaction)
        by = interaction.model
        served = Served(
            interaction=interaction,
            baseline_request=request,
            fields={},
            response=answer,
            answered_by=by,
            escalated=False,
        )
        for watcher in self._watchers:
            asyncio.get_running_loop().call_soon(watcher.see, served)


class _Done:
    def __await__(self) -> Generator[None, None, None]:
        yield from ()


def _answered(interaction: Interaction, answer: Response) -> Reply:
    interaction.output, interaction.stop, interaction.served_model = answer.output, answer.stop, answer.served_model
    interaction.usage, interaction.cost_usd = answer.usage, answer.cost_usd
    interaction.model_latency_ms = answer.latency_ms
    return Reply(
        text=answer.output,
        model=interaction.model,
        trace_id=interaction.trace_id,
        stop=answer.stop,
        fallback=interaction.fallback,
        cost_usd=answer.cost_usd,
    )


def _text(value: object) -> str | None:
    return None if value is None else str(value).strip() or None


def _conversation(prompt: str | Messages | None, messages: Messages | None) -> tuple[Message, ...]:
    given = prompt or messages
    if not given or (prompt and messages):
        raise FlashEvalError("`call_llm` takes either a prompt or messages, and not an empty one.")
    turns: Any = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if not (isinstance(turns, Sequence) and all(map(_is_message, turns))):
        raise FlashEvalError(f"Each message needs a `role` ({', '.join(_ROLES)}) and text as its `content`.")
    # Copied, since the application may go on to change its own.
    return tuple(Message(role=t["role"], content=storable(t["content"])) for t in turns)


def _is_message(turn: object) -> bool:
    return isinstance(turn, Mapping) and turn.get("role") in _ROLES and isinstance(turn.get("content"), str)
