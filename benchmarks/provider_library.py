"""The trial behind docs/calls.md: pydantic-ai's direct API against our engine, on a loopback server.

python -m benchmarks.provider_library [CALLS]

It shows what each does with four awkward cases, and then the CPU time of a call, imports left out.
Ours includes the journal, the limits and the prices; the library's does not.
"""

import asyncio
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

from pydantic_ai import messages
from pydantic_ai.direct import model_request
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.latency import server_process
from flash_eval_pipeline.core.calls import Call, NoAnswer
from flash_eval_pipeline.core.requests import Request, Text, ToolCall, ToolResult, Turn
from flash_eval_pipeline.llm.engine import answer_calls
from flash_eval_pipeline_tests.llm.tools import PRICE, contract_with, scope
from flash_eval_pipeline_tests.support.model_server import KEY, ModelServer, Scripted

MODELS = {"anthropic": "claude-haiku-4-5", "google": "gemini-3.5-flash-lite", "openai": "gpt-4o-mini"}
IN_FLIGHT = 64


def through_library(server, provider, name, calls=1, tool_call_id=None, **settings) -> str:
    model_type, provider_type = {
        "anthropic": (AnthropicModel, AnthropicProvider),
        "google": (GoogleModel, GoogleProvider),
        "openai": (OpenAIChatModel, OpenAIProvider),
    }[provider]
    history = [messages.ModelRequest.user_text_prompt("Hi")]
    if tool_call_id:
        history += [
            messages.ModelResponse([messages.ToolCallPart("look", {}, tool_call_id)]),
            messages.ModelRequest([messages.ToolReturnPart("look", "found", tool_call_id)]),
        ]

    async def run() -> str:
        model = model_type(name, provider=provider_type(api_key=KEY, base_url=server.entry(provider)["base_url"]))
        slots = asyncio.Semaphore(IN_FLIGHT)

        async def ask():
            async with slots:
                return await model_request(model, history, model_settings={"max_tokens": 100, **settings})

        reply = (await asyncio.gather(*(ask() for _ in range(calls))))[0]
        return f"answer {reply.text!r}, stop {reply.finish_reason}"

    with warnings.catch_warnings(action="ignore"):
        return asyncio.run(run())


def through_engine(server, provider, name, calls=1, tool_call_id=None, **settings) -> str:
    turns = [Turn("user", (Text("Hi"),))]
    if tool_call_id:
        turns += [
            Turn("assistant", (ToolCall(tool_call_id, "look", "{}"),)),
            Turn("user", (ToolResult(tool_call_id, (Text("found"),)),)),
        ]
    entry = server.entry(provider, name, max_tokens=100, max_attempts=1, concurrency=IN_FLIGHT, price=PRICE, **settings)
    with tempfile.TemporaryDirectory() as folder:
        contract = contract_with(Path(folder), {"m": entry})
        request = Request(tuple(turns), contract.model("m").settings)
        reply = answer_calls(contract, scope(uuid4().hex), [Call("m", str(n), request) for n in range(calls)])[0]
    return f"no answer: {reply.reason}" if isinstance(reply, NoAnswer) else f"answer {reply.text!r}, stop {reply.stop}"


WAYS = {"library": through_library, "engine": through_engine}


def case(title: str, reply: Scripted, sent: Callable[[dict], object] | None, *model: str, **options) -> None:
    """Print how each way ends, or with `sent`, the part of the request that matters."""
    print(title)
    for name, way in WAYS.items():
        with ModelServer(lambda request: reply) as server:
            try:
                outcome = way(server, *model, **options)
                outcome = f"sent {sent(server.requests[0].body)}" if sent else outcome
            except Exception as error:
                outcome = f"{type(error).__name__} after {len(server.requests)} requests: {error}"
        print(f"  {name:8} {' '.join(outcome.split())[:150]}")


def main(calls: int) -> None:
    ok, haiku = Scripted(), ("anthropic", "claude-haiku-4-5")
    case("`temperature: 0` for Haiku 4.5", ok, lambda body: body.get("temperature"), *haiku, temperature=0)
    case(
        "`thinking: false` for a model that always thinks",
        ok,
        lambda body: body["generationConfig"].get("thinkingConfig"),
        *("google", "gemini-3.8-flash"),
        thinking=False,
    )
    case(
        "A tool call's id that Anthropic refuses",
        ok,
        lambda body: body["messages"][1]["content"][0]["id"],
        *haiku,
        tool_call_id="functions.look:0",
    )
    case("A reply that ends with `eos`, as some servers' do", Scripted(stop="eos"), None, "openai", "llama")
    with server_process(0.02) as server:
        for provider, model in MODELS.items():
            for name, way in WAYS.items():
                way(server, provider, model)
                started = time.process_time()
                way(server, provider, model, calls)
                print(f"{provider:10} {name:8} {(time.process_time() - started) * 1000 / calls:.1f} ms of CPU a call")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
