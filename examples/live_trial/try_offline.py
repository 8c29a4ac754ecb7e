"""The application with no keys: 1,000 simulated users, and a stand-in for both providers.

The answers, token counts and reactions are made up, and alike in both arms. They say nothing about either model.
"""

import asyncio
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from app import CONTRACT, insight

from flash_eval_pipeline import Gateway

TEXT = "A stand-in's answer."
ANTHROPIC = {
    "content": [{"type": "text", "text": TEXT}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 40, "output_tokens": 20},
}
GEMINI = {
    "candidates": [{"content": {"parts": [{"text": TEXT}]}, "finishReason": "STOP"}],
    "usageMetadata": {"promptTokenCount": 40, "candidatesTokenCount": 20},
}


async def stand_in(request: web.BaseRequest) -> web.Response:
    await request.read()
    return web.json_response(ANTHROPIC if request.path.endswith("/messages") else GEMINI)


async def simulate() -> None:
    chance = random.Random(0)
    async with RawTestServer(stand_in) as server:
        os.environ |= dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"], str(server.make_url("")))
        os.environ |= dict.fromkeys(["ANTHROPIC_API_KEY", "GOOGLE_API_KEY"], "stand-in")
        async with Gateway.from_contract(CONTRACT) as gateway:
            for user in range(1000):
                if reply := await insight(gateway, f"user-{user}"):
                    gateway.feedback(reply.trace_id, "shown")
                    gateway.feedback(reply.trace_id, "thumbs_up" if chance.random() < 0.7 else "thumbs_down")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("FLASH_EVAL_OUTPUT", scratch)
        asyncio.run(simulate())
        print(__doc__, flush=True)
        command = Path(sys.executable).with_name("flash-eval")
        subprocess.run([command, "feedback", "metrics", "--contract", CONTRACT], check=True)
