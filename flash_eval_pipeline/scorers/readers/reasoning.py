"""Taking a model's reasoning out of its reply, however the model marks it off."""

import re

from flash_eval_pipeline.core.errors import Unreadable

_WORD = r"(?:\w{1,12}:)?(?:think|thinking|thoughts?|reasoning|reflection|scratch_?pad|inner_monologue)"
_OPENINGS = (
    rf"<{_WORD}(?: [^<>\n]{{0,80}})?>|\[(?:think|thinking)\]|◁think▷",
    r"<\|(?:begin_of_thought|start_thinking)\|>|<\|channel>thought",
    r"(?:<\|start\|>assistant)?<\|channel\|>(?:analysis|commentary)|\A(?-i:analysis(?=[A-Z]))",
    r"\A(?:thinking\.\.\.\r?\n|here is my thought process:|here are my reasoning steps:)",
)
_CLOSINGS = (
    rf"</{_WORD}>|\[/(?:think|thinking)\]|◁/think▷",
    r"<\|(?:end_of_thought|end_thinking)\|>|<channel\|>",
    r"<\|channel\|>final(?: ?<\|constrain\|> ?\w+)?\s?<\|message\|>|(?-i:assistantfinal)",
    r"\.\.\.done thinking\.|\[begin final response\]",
)
_MARK = re.compile(f"(?P<opening>{'|'.join(_OPENINGS)})|{'|'.join(_CLOSINGS)}", re.IGNORECASE)
# Reasoning that only a heading or a fence sets off. These count at the very start of a reply alone.
_PREAMBLE = re.compile(
    r"here is my thought process:.*?here is my response:"
    r"|#{1,3} thinking\s.*?\n#{1,3} final (?:response|answer):?"
    r"|```(?:think|thinking|thought|reasoning)\s.*?\n```"
    r'|<details type="reasoning".*?</details>'
    r"|<analysis>.*?</analysis>(?=\s*<answer>)",
    re.IGNORECASE | re.DOTALL,
)
_WRAPPED = re.compile(r"<(answer|response|output|final|final_answer|solution)>(.*)</\1>", re.IGNORECASE | re.DOTALL)
_TOKEN = re.compile(
    r"<\|(?:return|end|(?:start|end)_response|(?:begin|end)_of_(?:solution|box))\|>|\[end final response\]",
    re.IGNORECASE,
)
_STRING_OPENS = re.compile(r'[\[{:,]\s*"(?:[^"\\\n]|\\.)*\Z')
_STRING_CLOSES = re.compile(r'(?:[^"\\\n]|\\.)*"\s*[\]}:,]')
_MOST_MARKS = 100
_NEARBY = 5_000


def without_reasoning(text: str) -> str:
    """The answer alone. A closing mark needs no opening one, which a chat template may have put in the prompt."""
    preamble = _PREAMBLE.match(text)
    rest = text[preamble.end() :] if preamble else text
    kept: list[str] = []
    start, inside = 0, False
    for count, mark in enumerate(_MARK.finditer(rest)):
        if count == _MOST_MARKS:
            raise Unreadable("reasoning with no answer")
        if not inside and _is_in_json_string(rest, start, mark):
            continue
        if not mark["opening"]:
            kept, start, inside = kept if inside else [], mark.end(), False
        elif not inside:
            kept, inside = [*kept, rest[start : mark.start()]], True
    if not (preamble or start or inside):
        return text
    answer = _TOKEN.sub("", "\n".join([*kept, rest[start:]])).strip()
    if inside or not answer:
        raise Unreadable("reasoning with no answer")
    wrapped = _WRAPPED.fullmatch(answer)
    return wrapped[2].strip() if wrapped else answer


def _is_in_json_string(text: str, start: int, mark: re.Match[str]) -> bool:
    """An answer may quote such a mark, and so may a judge."""
    before = text[max(start, mark.start() - _NEARBY) : mark.start()]
    return bool(_STRING_CLOSES.match(text, mark.end(), mark.end() + _NEARBY) and _STRING_OPENS.search(before))
