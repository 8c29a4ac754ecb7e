"""A model-written log of chat completions, as an application would save it."""

import gzip
import json
import random
from datetime import UTC, datetime, timedelta

NAMES = ["Ann Lee", "Bo Chen", "Cyd Okafor", "Dev Patel", "Eva Novak", "Finn Berg", "Gia Rossi"]
WORDS = "card loan fee late twice bank app broken refund charge rate account locked transfer slow branch".split()  # noqa: SIM905
START = datetime(2026, 12, 1, 12, tzinfo=UTC)
LOOKUP = {"name": "find_order", "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}}}


def sentence(chance, words=12):
    return " ".join(chance.choices(WORDS, k=words)).capitalize() + "."


def logged(number, system, user, answer, model="gpt-4o", usage=(1000, 100, 0), days=10, **request):
    """`answer` is a text, or the arguments of a call of `LOOKUP`. `usage` is prompt, output and cached tokens."""
    message = {"role": "assistant", "content": answer}
    if isinstance(answer, dict):
        call = {"name": LOOKUP["name"], "arguments": json.dumps(answer)}
        message |= {"content": None, "tool_calls": [{"id": "c1", "type": "function", "function": call}]}
        request["tools"] = [{"type": "function", "function": LOOKUP}]
    messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": user}]
    counts = usage and {
        "prompt_tokens": usage[0],
        "completion_tokens": usage[1],
        "prompt_tokens_details": {"cached_tokens": usage[2]},
    }
    return {
        "id": f"call-{number}",
        "time": (START + timedelta(days=number % days)).isoformat(),
        "request": {"model": model, "messages": messages, **request},
        "response": {"model": model, "choices": [{"message": message, "finish_reason": "stop"}], "usage": counts},
    }


def mixed_log(size):
    """Three operations in turn. Their system prompts hold the day and the user, and open with the same words."""
    chance = random.Random(0)
    for n in range(size):
        head = f"You work for Acme Bank. Today is {chance.randint(1, 28)} March. The user is {chance.choice(NAMES)}."
        text = sentence(chance, 40)
        if n % 3 == 0:
            system = f"{head} Sort each complaint into one of the teams cards, loans or app."
            yield logged(n, system, text, chance.choice(["cards", "loans", "app"]), usage=(200, 2, 0))
        elif n % 3 == 1:
            claim = json.dumps({"amount": chance.randint(1, 900), "reason": chance.choice(WORDS)})
            yield logged(n, f"{head} Extract the amount and the reason of the claim as JSON.", text, claim)
        else:
            system = f"{head} Help the customer with an order, and look it up before you answer."
            yield logged(n, system, text, {"order": n}, usage=(4000, 20, 3000))


def write_log(path, rows):
    with gzip.open(path, "wt", encoding="utf-8", compresslevel=1) as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path
