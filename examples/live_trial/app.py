"""A small application on the gateway: it shows a spending insight and asks how it was.

python examples/live_trial/app.py ann    # needs ANTHROPIC_API_KEY and GEMINI_API_KEY
"""

import asyncio
import sys
from pathlib import Path

from flash_eval_pipeline import CallFailed, Gateway, Reply

CONTRACT = Path(__file__).with_name("contract.yaml")


async def insight(gateway: Gateway, user_id: str) -> Reply | None:
    """The application names no model: the contract does."""
    spending = {"coffee_this_month_usd": 84, "coffee_last_month_usd": 51}
    prompt = f"In one kind sentence, tell the user what stands out in their spending: {spending}"
    try:
        reply = await gateway.call_llm("ambient", prompt, user_id=user_id, topic="coffee", context=spending)
    except CallFailed as failure:
        print(failure, file=sys.stderr)
        return None
    return reply if reply.stop == "complete" else None


async def main(user_id: str) -> None:
    async with Gateway.from_contract(CONTRACT) as gateway:
        if reply := await insight(gateway, user_id):
            print(reply.text)
            gateway.feedback(reply.trace_id, "shown")
            liked = input("Useful? [y/n] ").lower().startswith("y")
            gateway.feedback(reply.trace_id, "thumbs_up" if liked else "thumbs_down")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "ann"))
