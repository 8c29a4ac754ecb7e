"""Examples as the text and tokens that one model is trained on, exactly as it will see them when it answers."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from flash_eval_pipeline.training.examples import Example, Prompt

_QUESTION: Prompt = ({"role": "user", "content": "?"},)


@dataclass(frozen=True)
class Encoded:
    prompt: str
    answers: list[str]  # each with the marks that end the model's turn
    tokens: list[list[int]]  # of the prompt with each answer
    answer_starts: list[int]


def encode(examples: Iterable[Example], tokenizer: Any, max_length: int, left_out: Counter[str]) -> Iterator[Encoded]:
    """An example that does not fit is left out: a shortened one would teach the model to stop in mid-sentence."""
    marks = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    for example in examples:
        text = "\n".join([*(message["content"] for message in example.prompt), *example.answers])
        if any(mark in text for mark in marks):
            left_out["holds one of the model's control tokens"] += 1
            continue
        try:
            encoded = _encoded(example, tokenizer)
        except TemplateError as refusal:
            left_out[f"refused by the model's chat template: {refusal}"] += 1
            continue
        if max(map(len, encoded.tokens)) > max_length:
            left_out[f"over `max_length`, {max_length:,} tokens"] += 1
        else:
            yield encoded


def _encoded(example: Example, tokenizer: Any) -> Encoded:
    # Prompt and answer are rendered apart. Mistral's template drops the system prompt from a finished conversation.
    prompt = _rendered(example.prompt, tokenizer)
    if tokenizer.bos_token and tokenizer("?")["input_ids"][0] == tokenizer.bos_token_id:
        prompt = prompt.removeprefix(tokenizer.bos_token)  # tokenizing puts it back
    answers = [_turn(answer, tokenizer) for answer in example.answers]
    alone = tokenizer(prompt)["input_ids"]
    tokens = [tokenizer(prompt + answer)["input_ids"] for answer in answers]
    return Encoded(prompt, answers, tokens, [_shared_length(alone, each) for each in tokens])


def _rendered(prompt: Prompt, tokenizer: Any) -> str:
    return str(tokenizer.apply_chat_template(list(prompt), tokenize=False, add_generation_prompt=True))


def _turn(answer: str, tokenizer: Any) -> str:
    opening = _rendered(_QUESTION, tokenizer)
    whole: str = tokenizer.apply_chat_template([*_QUESTION, {"role": "assistant", "content": answer}], tokenize=False)
    turn = whole.removeprefix(opening).rstrip() if whole.startswith(opening) else answer
    return turn.removesuffix(tokenizer.eos_token) + str(tokenizer.eos_token)


def _shared_length(first: list[int], second: list[int]) -> int:
    return next((n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(first))
