"""What a policy sees of a call, as whole numbers, so that every machine reaches the same score."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from math import isqrt
from zlib import crc32

from flash_eval_pipeline.core.hashing import canonical_json
from flash_eval_pipeline.scorers.readers import Reading
from flash_eval_pipeline.scorers.scorer import Scorer
from flash_eval_pipeline.scorers.trees.nodes import Node

UNIT = 1000  # stands for 1 in a share or a prediction
WINDOW = 2400  # the characters read of one text, which bounds the time that a score takes

# So few that many words share each, and a number cannot be turned back into its word.
_BUCKETS = 2**16
_MOST_CLAIMS = 100
# The ranges are spelt out because \w moves with Python's Unicode tables. In Chinese and Japanese each sign is a word.
_WORD = re.compile(r"[0-9a-z\u00c0-\u1fff\uac00-\ud7a3]+|[\u3040-\u9fff]")


@dataclass(frozen=True, slots=True)
class CheapAnswer:
    """A cheap model's usable answer."""

    text: str
    reading: Reading


def checksum(text: str) -> int:
    return crc32(text.encode(errors="replace"))


def window(text: str, margins: tuple[int, int] = (0, 0)) -> str:
    """Of a long text, both ends of what lies within the margins, which a prompt's fixed wording fills."""
    if len(text) <= WINDOW:
        return text
    start, end = margins[0], len(text) - margins[1]
    if end - start <= WINDOW:
        return text[start : max(start, end)]
    return f"{text[start : start + WINDOW // 2]} {text[end - WINDOW // 2 : end]}"


def words(text: str) -> set[int]:
    return {crc32(word.encode()) % _BUCKETS for word in set(_WORD.findall(text.lower()))}


def claims(reading: Reading) -> set[int]:
    """What an answer asserts: its label, each of its items, the value of each of its fields."""
    return {checksum(claim[:200].lower()) % _BUCKETS for claim in islice(_claims(reading), _MOST_CLAIMS)}


def _claims(reading: Reading) -> Iterator[str]:
    if reading.label is not None:
        yield reading.label
    yield from reading.items
    if isinstance(reading.value, Node):
        yield from _leaves(reading.value)
    elif isinstance(reading.value, str | list | dict):
        yield reading.value if isinstance(reading.value, str) else canonical_json(reading.value)


def _leaves(node: Node) -> Iterator[str]:
    if not (node.fields or node.items):
        yield f"{node.path}={node.key}"
    for child in node.fields.values() if node.fields else node.items or ():
        yield from _leaves(child)


@dataclass(frozen=True, slots=True)
class Clues:
    """All that can be said about a call with nothing learned yet."""

    request_words: set[int]
    answer_words: set[int]
    claims: set[int]
    figures: list[int]


def clues(request_words: set[int], request_length: int, answers: Sequence[CheapAnswer], scorer: Scorer) -> Clues:
    """The first answer is the one that may be kept. The others are second opinions."""
    answer, reading = answers[0].text, answers[0].reading
    said, claimed = words(window(answer)), claims(reading)
    figures = [
        isqrt(min(request_length, 100 * WINDOW)),
        isqrt(min(len(answer), 10 * WINDOW)),
        isqrt(100 * len(claimed)),
        UNIT * len(said - request_words) // max(len(said), 1),
        UNIT * reading.cleaned,
        UNIT * (reading.confidence is not None),
        *(min(abs(int(UNIT * stated)), 100 * UNIT) if stated else 0 for stated in (reading.confidence, reading.score)),
    ]
    for other in answers[1:]:
        likeness = scorer.compare(other.reading, reading).score
        figures += [int(UNIT * likeness), UNIT * scorer.is_flagged(likeness)]
    return Clues(request_words, said, claimed, figures)
