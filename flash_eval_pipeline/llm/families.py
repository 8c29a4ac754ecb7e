"""Which maker's line a model belongs to, since judges favour their own."""

import re

_FAMILIES = {"anthropic": "claude", "google": "gemini|gemma", "openai": r"gpt|\bo\d", "meta": "llama"}


def family_of(provider: str, model: str | None) -> str | None:
    if provider in ("anthropic", "google"):
        return provider
    name = (model or "").lower().rpartition("/")[2]
    known = next((family for family, words in _FAMILIES.items() if re.search(words, name)), None)
    return known or re.split(r"[\W\d_]", name)[0] or name or None
