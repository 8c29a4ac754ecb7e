"""The conventions of scoring version 1. Runs that were made with them are verified by them, so they never change."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from flash_eval_pipeline.core.errors import Unreadable
from flash_eval_pipeline.scorers.readers.conventions import Conventions

DECORATION = " \t\r\n*_`\"'#“”"

# Anything but a letter, a digit, a space, or a full stop between digits.
_SUSPECT = re.compile(r"(?!(?<=\d)\.(?=\d))[^\w\s]|_")
_JOINERS = re.compile("[-_/\u2010-\u2015]")


@lru_cache(maxsize=2**16)
def _normalise(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(_SUSPECT.sub(lambda m: "" if unicodedata.category(m[0])[0] in "PS" else m[0], folded).split())


class FirstConventions(Conventions):
    caption = re.compile(
        r"[*_#\s]{0,8}(?:(?:the|my|overall|final|predicted|market|news|sentiment) ){0,2}"
        r"(?:sentiment|label|answer|class|classification|category|tone|polarity|prediction|result|output|response"
        r"|verdict|score)(?: is)?[*_]{0,3}:",
        re.IGNORECASE,
    )
    lead_in = re.compile(r"[^:]{0,60}\b(?:themes?|topics?|entities)\b[^:]{0,40}:", re.IGNORECASE)
    colons = (":",)
    bullet = re.compile(r"(?:[-*+]\s|[•\u2013]|\(?\d{1,3}[.)](?!\d))\s*")
    separator = re.compile(r";|,(?!\d{3}\b)")
    typed_separator = re.compile(
        r"[;\r\n\uff1b\uff0c\u3001]|,(?!(?<=\d,)\d{3}\b|\s*(?:inc|ltd|llc|corp|plc|jr)\b)", re.IGNORECASE
    )

    @staticmethod
    def fold(text: str) -> str:
        return text.casefold()

    normalise = staticmethod(_normalise)

    @staticmethod
    def normalise_theme(text: str) -> str:
        return _normalise(_JOINERS.sub(" ", unicodedata.normalize("NFKC", text)))

    @staticmethod
    def without_reasoning(text: str) -> str:
        if not text.startswith("<think>"):
            return text
        if "<think>" in (answer := text.rpartition("</think>")[2]):
            raise Unreadable("reasoning with no answer")
        return answer.strip()

    def names_something(self, item: str) -> bool:
        return any(map(str.isalnum, item))

    def bare_item(self, item: str) -> str:
        return item.strip(DECORATION + ",;")

    def bare_number(self, text: str) -> str:
        return text.strip(DECORATION).removesuffix(".").strip(DECORATION)

    def label_forms(self, text: str) -> Iterator[str]:
        yield from (text.casefold(), self.bare_number(text).casefold())


def conventions_of(version: int) -> Conventions:
    return FirstConventions() if version == 1 else Conventions()
