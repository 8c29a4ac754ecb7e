"""Loading the user's own reader or scorer."""

import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.hashing import fingerprint, short


def user_function(reference: str, code: dict[str, str]) -> Callable[..., Any]:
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
