"""The trial behind docs/calls.md: pydantic-ai's direct API against our engine, on a loopback server.

python -m benchmarks.provider_library [CALLS]

Each figure is the CPU time of a fresh process. Ours includes the journal, the limits and the prices; the others do not.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from flash_eval_pipeline_tests.support.model_server import KEY, ModelServer

MODELS = {"anthropic": "claude-haiku-4-5", "google": "gemini-3.5-flash-lite", "openai": "gpt-4o-mini"}
IN_FLIGHT = 16


def library_model(provider: str, url: str):
    if provider == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(MODELS[provider], provider=AnthropicProvider(api_key=KEY, base_url=url))
    if provider == "google":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel(MODELS[provider], provider=GoogleProvider(api_key=KEY, base_url=url))
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel(MODELS[provider], provider=OpenAIProvider(api_key=KEY, base_url=f"{url}/v1"))


def through_library(provider: str, url: str, calls: int) -> None:
    from pydantic_ai.direct import model_request
    from pydantic_ai.messages import ModelRequest

    async def work(model, queue) -> None:
        for n in queue:
            await model_request(model, [ModelRequest.user_text_prompt(str(n))], model_settings={"max_tokens": 100})

    async def run() -> None:
        model, queue = library_model(provider, url), iter(range(calls))
        await asyncio.gather(*(work(model, queue) for _ in range(IN_FLIGHT)))

    asyncio.run(run())


def through_engine(provider: str, url: str, calls: int) -> None:
    from flash_eval_pipeline_tests.llm.tools import ask

    server = ModelServer()
    server.url = url
    with tempfile.TemporaryDirectory() as folder:
        ask(Path(folder), server.entry(provider, MODELS[provider], max_tokens=100), calls)


def cpu_s(way: str, provider: str, url: str, calls: int) -> float:
    command = [sys.executable, "-m", __spec__.name, way, provider, url, str(calls)]
    return float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


def main(calls: int) -> None:
    with ModelServer() as server:
        for provider in MODELS:
            for way in ("library", "engine"):
                first, whole = (cpu_s(way, provider, server.url, count) for count in (1, 1 + calls))
                print(f"{provider:10} {way:8} {first:.1f} s to start, {(whole - first) / calls * 1000:.1f} ms a call")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        way, provider, url, count = sys.argv[1:]
        {"library": through_library, "engine": through_engine}[way](provider, url, int(count))
        print(time.process_time())
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 1000)
