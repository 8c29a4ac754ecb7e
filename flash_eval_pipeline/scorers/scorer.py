"""One operation's reader and scorer, built-in or the user's own. Model answers and human labels share it."""

import json
import sys
from collections.abc import Callable
from copy import deepcopy
from fractions import Fraction
from functools import cache
from numbers import Real
from types import ModuleType
from typing import Any

from flash_eval_pipeline.core.errors import FlashEvalError, Unreadable
from flash_eval_pipeline.core.hashing import fingerprint, short
from flash_eval_pipeline.core.record import exact
from flash_eval_pipeline.scorers import entities, labels, themes
from flash_eval_pipeline.scorers.comparison import Comparison
from flash_eval_pipeline.scorers.readers import Reading, read_answer
from flash_eval_pipeline.scorers.rules import ScoringRules

TAGS_BY_SCORER = {"entities": entities.TAGS, "label": labels.TAGS, "themes": themes.TAGS}


class Scorer:
    def __init__(self, rules: ScoringRules) -> None:
        self.rules = rules
        self._threshold = exact(rules.threshold)
        self._own_reader = _user_function(rules.reader, rules.code) if rules.reader else None
        self._own_scorer = None if rules.scorer in TAGS_BY_SCORER else _user_function(rules.scorer, rules.code)

    def read_stored(self, text: str) -> Reading:
        """A stored answer or a person's label. Raises Unreadable."""
        return read_answer(text, self.rules)

    def read_fresh(self, text: str) -> Reading:
        """A model's reply, through production's own parser where the operation names one."""
        if self._own_reader is None:
            return read_answer(text, self.rules)
        try:
            parsed = self._own_reader(text)
        except (ImportError, NameError) as error:
            raise FlashEvalError(f"The reader {self.rules.reader} is broken: {error}. Mend it.") from error
        except Exception as error:
            raise Unreadable(f"the reader raised {type(error).__name__}") from error
        try:
            return read_answer(parsed if isinstance(parsed, str) else json.dumps(parsed), self.rules)
        except TypeError:
            raise FlashEvalError(
                f"The reader {self.rules.reader} returned a {type(parsed).__name__}. "
                "Return text, a number, a list or a dict."
            ) from None

    def compare(self, baseline: Reading, answer: Reading) -> Comparison:
        if self._own_scorer:
            return Comparison(self._own_score(self._own_scorer, baseline, answer))
        if self.rules.scorer == "entities":
            return entities.compare_entities(baseline.items, answer.items, self.rules.aliases)
        if self.rules.scorer == "themes":
            return themes.compare_themes(baseline.items, answer.items, self.rules.overlap)
        return labels.compare_labels(baseline, answer)

    def is_flagged(self, score: Fraction) -> bool:
        return score < self._threshold

    def _own_score(self, function: Callable[..., Any], baseline: Reading, answer: Reading) -> Fraction:
        try:
            score: Any = function(deepcopy(baseline.value), answer.value)
        except Exception as error:
            raise FlashEvalError(
                f"The scorer {self.rules.scorer} raised {error!r} on the answer {str(answer.value)[:80]!r}. "
                "Mend it; stored answers are rescored with no calls."
            ) from error
        if not (isinstance(score, Real) and 0 <= float(score) <= 1):
            raise FlashEvalError(f"The scorer {self.rules.scorer} returned {score!r}. Return a number from 0 to 1.")
        return score if isinstance(score, Fraction) else exact(float(score))


def _user_function(reference: str, code: dict[str, str]) -> Callable[..., Any]:
    file, name = reference.rsplit(":", 1)
    function = getattr(_module(file, code[file]), name, None)
    if not callable(function):
        raise FlashEvalError(f"{file} has no function '{name}'. Correct the name in the contract.")
    return function  # type: ignore[no-any-return]


@cache
def _module(file: str, source: str) -> ModuleType:
    """Built from the source in the rules, not from the file, so that an audit runs what the run ran."""
    module = ModuleType(f"flash_eval_user_{short(fingerprint(source))}")
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, file, "exec"), module.__dict__)
    except Exception as error:
        raise FlashEvalError(f"{file} cannot be loaded: {error!r}. Mend it.") from error
    return module
