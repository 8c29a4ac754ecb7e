"""The least that a program can do: call the OpenAI SDK for every sample, and keep nothing."""

import asyncio
import json
import sys
from pathlib import Path

from openai import AsyncOpenAI


async def main(url: str, in_flight: int, prompt: str) -> None:
    client, slots = AsyncOpenAI(base_url=url, api_key="unused"), asyncio.Semaphore(in_flight)

    async def ask(text: str) -> None:
        async with slots:
            await client.chat.completions.create(model="m", messages=[{"role": "user", "content": prompt + text}])

    lines = Path("golden.jsonl").read_text().splitlines()
    await asyncio.gather(*(ask(json.loads(line)["input_text"]) for line in lines))


asyncio.run(main(sys.argv[1], int(sys.argv[2]), sys.argv[3]))
