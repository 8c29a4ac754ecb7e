"""The errors that users are meant to see. Anything else that is raised is a bug."""

from collections.abc import Iterable
from difflib import get_close_matches


class FlashEvalError(Exception):
    """Bad contract, input or usage. The message gives the place, the cause and the remedy."""


class RunStopped(FlashEvalError):
    """Work ended early (Ctrl-C, a full disk) with nothing lost; the same command resumes it."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest known one, else all of them."""
    names = list(known)
    if nearest := get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Known: {', '.join(names)}." if names else "None is defined."
