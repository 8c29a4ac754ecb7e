"""From a YAML file to a validated contract, or to a message that names the line and the remedy."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from dotenv import load_dotenv
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError

from flash_eval_pipeline.core.contract.document import Contract
from flash_eval_pipeline.core.errors import FlashEvalError, suggest
from flash_eval_pipeline.core.limits import MAX_CONTRACT_BYTES

CONTRACT_ENV = "FLASH_EVAL_CONTRACT"
OUTPUT_ENV = "FLASH_EVAL_OUTPUT"


def load_contract(file: str | Path | None = None, output: str | Path | None = None) -> Contract:
    """Read a contract, and the `.env` file beside it. `output` replaces its output folder."""
    path = Path(file or os.environ.get(CONTRACT_ENV) or "contract.yaml").absolute()
    document = _parse(path)
    try:
        contract = Contract.model_validate(document)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(problem, document, path.name) for problem in error.errors())
        raise FlashEvalError("\n".join(list(problems)[:5])) from None
    if output := output or os.environ.get(OUTPUT_ENV):
        contract = contract.model_copy(update={"output": str(Path(output).absolute())})
    contract._file = path
    load_dotenv(path.parent / ".env", encoding="utf-8-sig")
    return contract


def _parse(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_CONTRACT_BYTES:
            raise FlashEvalError(f"{path.name} is over the limit of {MAX_CONTRACT_BYTES:,} bytes.")
        # YAML 1.2, so that a label such as `no` stays a word.
        return YAML(typ="safe", pure=True).load(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FlashEvalError(
            f"{path}: {error.strerror}. Name a contract with --contract, or make one with `flash-eval init`."
        ) from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise FlashEvalError(f"{path.name} is not valid YAML: {error}") from None


def _explain(problem: ErrorDetails, document: Any, file_name: str) -> str:
    where = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        key = str(problem["loc"][-1])
        return f"{file_name}: {where}: unknown key. {suggest(key, _keys_at(problem['loc'][:-1]))}"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{file_name}: {where}: {message}" if where else f"{file_name}: {message}"


def _keys_at(location: Sequence[int | str]) -> list[str]:
    section: type[BaseModel] = Contract
    for part in location:
        if field := section.model_fields.get(str(part)):
            section = next(_sections_in(field.annotation), section)
    return list(section.model_fields)


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _sections_in(inner)
