"""A scripted ceiling and a scripted judge. They exercise the comparison, and stand for no real model."""

import json
import re

_ASKED = re.compile(r"I spent \$(\d+) on (\w+) at ([\w ]+) this week")


def reply(request):
    amount, topic, shop = _ASKED.search(request.prompt).groups()
    if request.model != "scripted-judge":
        return f"You spent ${amount} at {shop}. Try a cap of ${int(amount) * 3 // 4} on {topic} next week."
    answers = [re.search(rf"<answer_{side} \w+>(.*?)</answer_{side}", request.prompt, re.DOTALL)[1] for side in "AB"]
    # A point each for the amount, the shop, a second sum to aim for, and a time for it.
    a, b = (
        1
        + (f"${amount}" in text)
        + (shop in text)
        + bool(re.search(rf"\$(?!{amount}\b)\d", text))
        + ("next week" in text)
        for text in answers
    )
    return json.dumps(
        {"score_a": a, "score_b": b, "preferred": "A" if a > b else "B" if b > a else "tie", "rationale": "."}
    )


def contract_keys(server, **training):
    price = {"input": 3, "output": 15}
    models = {name: server.entry("openai", f"scripted-{name}", price=price) for name in ("ceiling", "judge")}
    return {"models": models, "judge": {"model": "judge"}, "training": {"ceiling": "ceiling"} | training}
