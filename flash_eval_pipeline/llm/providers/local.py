"""An open model, with or without a LoRA adapter, run in this process by transformers.

All local models answer on one thread, so that none slows another, and adapters of one base share its weights.
"""

import asyncio
import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from time import perf_counter
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from flash_eval_pipeline.core.calls import Call
from flash_eval_pipeline.core.contract.models import Settings
from flash_eval_pipeline.llm import local_models
from flash_eval_pipeline.llm.faults import Fault, FaultKind
from flash_eval_pipeline.llm.providers.base import Endpoint, Send, split_system
from flash_eval_pipeline.llm.providers.openai import read
from flash_eval_pipeline.llm.weights import Weights
from flash_eval_pipeline.llm.wire import stopwatch

if TYPE_CHECKING:
    import httpx2

__all__ = ["connect", "problem_with", "read"]

ADDRESS = ADDRESS_ENV = ""

_DEFAULT_MAX_TOKENS = 1024
_THREAD = ThreadPoolExecutor(1, "flash-eval-local-models")
_LOADED: dict[tuple[str, str | None], "_Base"] = {}


def problem_with(settings: Settings) -> str | None:
    given = [name for name in ("thinking", "json_schema", "extra_body") if getattr(settings, name)]
    return f"takes no `{given[0]}`. Remove it, or serve the model with vLLM." if given else None


def connect(endpoint: Endpoint, http: "httpx2.AsyncClient") -> Send:
    weights = endpoint.weights
    assert weights

    async def send(call: Call) -> str:
        if (watch := stopwatch.get()) is None:  # a rehearsal, which is the time to load
            await asyncio.wrap_future(_THREAD.submit(_ready, weights))
            return "{}"
        abandoned = Event()
        try:
            reply, watch.latency_ms = await asyncio.wrap_future(_THREAD.submit(_answer, weights, call, abandoned))
        finally:
            abandoned.set()
        return json.dumps(reply | {"model": "@".join(filter(None, [endpoint.model, weights.version]))})

    return send


class _Base:
    def __init__(self, name: str) -> None:
        self.tokenizer = local_models.load_tokenizer(name)
        local_models.require_memory(name)
        self.model = local_models.load_weights(name)
        self._adapters: set[str] = set()

    def put_on(self, weights: Weights) -> None:
        if weights.adapter:
            if (name := f"v{weights.version}") not in self._adapters:
                warnings.filterwarnings("ignore", "Already found a `peft_config`")  # several adapters are meant
                self.model.load_adapter(str(weights.adapter), adapter_name=name)
                self._adapters.add(name)
            self.model.enable_adapters()
            self.model.set_adapter(name)
        elif self._adapters:
            self.model.disable_adapters()
        self.model.eval()


def _ready(weights: Weights) -> _Base:
    if (key := (weights.base, weights.base_version)) not in _LOADED:
        _LOADED[key] = _Base(weights.base)
    _LOADED[key].put_on(weights)
    return _LOADED[key]


def _answer(weights: Weights, call: Call, abandoned: Event) -> tuple[dict[str, Any], float]:
    """A reply in OpenAI's format, and the time that it took without the loading or the queue."""
    import torch

    base = _ready(weights)
    started, model, tokenizer = perf_counter(), base.model, base.tokenizer
    prompt = _tokens(call, tokenizer).to(model.device)
    length, wanted = prompt["input_ids"].shape[1], call.request.settings.max_tokens or _DEFAULT_MAX_TOKENS
    room = getattr(model.config, "max_position_embeddings", length + wanted) - length
    if room < 1:
        raise Fault(FaultKind.REJECTED, "the prompt is longer than the model can read", "Shorten it.")
    own_ends = model.generation_config.eos_token_id
    ends = [tokenizer.eos_token_id, *(own_ends if isinstance(own_ends, list) else filter(None, [own_ends]))]
    temperature = call.request.settings.temperature
    try:
        tokens = model.generate(
            **prompt,
            **({"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}),
            max_new_tokens=min(wanted, room),
            eos_token_id=ends,
            pad_token_id=ends[0],
            stopping_criteria=[lambda ids, *_, **__: torch.full((1,), abandoned.is_set(), device=ids.device)],
        )[0, length:].tolist()
    except torch.OutOfMemoryError:
        raise Fault(
            FaultKind.REJECTED, "the GPU ran out of memory", "Shorten the prompt, or use a larger GPU."
        ) from None
    text = tokenizer.decode(tokens, skip_special_tokens=True)
    choice = {"message": {"content": text}, "finish_reason": "stop" if tokens[-1] in ends else "length"}
    reply = {"choices": [choice], "usage": {"prompt_tokens": length, "completion_tokens": len(tokens)}}
    return reply, (perf_counter() - started) * 1000


def _tokens(call: Call, tokenizer: Any) -> Any:
    system, turns = split_system(call)
    messages = [{"role": "system", "content": system}, *turns] if system else turns
    try:
        return tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
    except TemplateError as refusal:
        cause = "the model's chat template refused the conversation"
        raise Fault(FaultKind.REJECTED, cause, "Check its roles.", str(refusal)) from None
