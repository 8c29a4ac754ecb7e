"""The `.env` file beside a contract. It never overrides a variable that was set in another way."""

import os
from pathlib import Path

from dotenv import dotenv_values, load_dotenv

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.hashing import fingerprint, short

# Marks the variables that came from a file. Dagster's runs inherit both, and so can tell which to read again.
_LOADED = "FLASH_EVAL_ENV_FILE_MARKS"


def load_env_file(path: Path) -> None:
    """A value that has been corrected or removed since it was last loaded is so in the environment too."""

    def mark(name: str) -> str:
        return f"{name}:{short(fingerprint([str(path), os.environ.get(name)]))}"

    marks = set(os.environ.get(_LOADED, "").split())
    try:
        values = dotenv_values(path, encoding="utf-8-sig")
        for name in {each.rpartition(":")[0] for each in marks}:
            if mark(name) in marks and os.environ[name] != values.get(name):
                marks.remove(mark(name))
                del os.environ[name]
        load_dotenv(path, encoding="utf-8-sig")
    except (OSError, ValueError):
        raise FlashEvalError(".env cannot be read. Check its permissions, and save it as UTF-8.") from None
    marks |= {mark(name) for name, value in values.items() if value is not None and os.environ.get(name) == value}
    if marks:
        os.environ[_LOADED] = " ".join(sorted(marks))
