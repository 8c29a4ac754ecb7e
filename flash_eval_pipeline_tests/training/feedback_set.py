"""A small feedback set for a finance assistant. Its texts and ratings are model-written; no real user is in it."""

from datetime import UTC, datetime, timedelta
from itertools import count

from flash_eval_pipeline_tests.support.project import Project

_SPENDING = [
    ("coffee", "Bean Street"),
    ("takeaways", "Wok Express"),
    ("taxis", "City Cabs"),
    ("groceries", "Green Basket"),
    ("streaming", "Filmbox"),
    ("clothes", "North Thread"),
    ("games", "Pixel Den"),
]
_LIKED = [
    "You spent ${amount} at {shop}. Try a cap of ${cap} on {topic} next week.",
    "{shop} came to ${amount}. A cap of ${cap} on {topic} would help.",
    "That is ${amount} at {shop}. Aim for ${cap} on {topic} next week.",
]
_DISLIKED = [
    "You waste too much money. You should be more careful.",
    "It is important to have a budget and to stick to it.",
    "Your {topic} habit is out of control. Stop it now.",
    "As an AI, I cannot give financial advice.",
]
_SIGNALS = [("thumbs_up", "thumbs_down"), ("acknowledged", "suppressed"), ("action_confirmed", "action_undone")]
_PREFERENCES = ["brief", "plain words", None]
_numbers = count()


def interaction(user, prompt, output, *events, **more):
    number = next(_numbers)
    time = (datetime(2026, 3, 1, tzinfo=UTC) + timedelta(minutes=number)).isoformat()
    row = {"trace_id": f"t{number}", "time": time, "user_id": user, "surface": "chat", "model": "haiku"}
    return row | {"prompt": prompt, "output": output, "events": ["shown", *events]} | more


def feedback(users=12, prompts_each=3):
    """A liked and a disliked answer to each prompt."""
    for number in range(users * prompts_each):
        (topic, shop), amount = _SPENDING[number % 7], 24 + 3 * number
        facts = {"topic": topic, "shop": shop, "amount": amount, "cap": amount * 3 // 20 * 5}
        prompt = f"I spent ${amount} on {topic} at {shop} this week. Any advice?"
        user, answers = number // prompts_each, (_LIKED[number % 3], _DISLIKED[number % 4])
        for side, (answer, event) in enumerate(zip(answers, _SIGNALS[number // 2 % 3], strict=True)):
            more = {"trace_id": f"f{number}-{side}", "topic": topic, "preferences": _PREFERENCES[user % 3]}
            yield interaction(f"user{user}", prompt, answer.format(**facts), event, **more)


def feedback_project(folder, rows, **keys):
    project = Project(folder)
    haiku = {"haiku": {"provider": "anthropic", "model": "claude-haiku-4-5"}}
    project.configure(**{"surfaces": {"chat": {"model": "haiku"}}} | keys | {"models": haiku | keys.get("models", {})})
    project.write_rows("feedback.jsonl", rows)
    imported = project.cli("feedback", "import", folder / "feedback.jsonl")
    assert imported.status == 0, imported.stderr
    return project
