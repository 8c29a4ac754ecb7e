"""From a YAML file to a validated contract, or to a message that names the line and the remedy."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from flash_eval_pipeline.core.contract.document import Contract
from flash_eval_pipeline.core.contract.env_file import load_env_file
from flash_eval_pipeline.core.contract.problems import at, explain, location_of
from flash_eval_pipeline.core.contract.sources import Source
from flash_eval_pipeline.core.contract.yaml_file import Location, YamlFile
from flash_eval_pipeline.core.errors import FlashEvalError, require_local
from flash_eval_pipeline.core.filters import compile_filter

CONTRACT_ENV = "FLASH_EVAL_CONTRACT"
OUTPUT_ENV = "FLASH_EVAL_OUTPUT"

_EMPTY = {"dict_type": dict, "model_type": dict, "list_type": list}


def load_contract(file: str | Path | None = None, output: str | Path | None = None) -> Contract:
    """Read a contract, and the `.env` file beside it. `output` replaces its output folder."""
    path = Path(file or os.environ.get(CONTRACT_ENV) or "contract.yaml").absolute()
    try:
        written = YamlFile(path)
    except OSError as error:
        raise FlashEvalError(
            f"{path}: {error.strerror}. Name a contract with --contract, or make one with `flash-eval init`."
        ) from None
    if written.document is None:
        raise FlashEvalError(f"{path.name} is empty. `flash-eval init` writes one to start from.")
    contract = _validated(written)
    _check_filters(contract, written)
    try:
        require_local(contract.output)
    except FlashEvalError as error:
        raise FlashEvalError(at(("output",), written, str(error))) from None
    if output := output or os.environ.get(OUTPUT_ENV):
        contract = contract.model_copy(update={"output": str(Path(require_local(str(output))).absolute())})
    contract._file = path
    load_env_file(path.parent / ".env")
    return contract


def _validated(file: YamlFile) -> Contract:
    try:
        return Contract.model_validate(file.document)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    # A section with nothing under it, or all of it commented out, is an empty one.
    empty = [error for error in errors if error["input"] is None and error["type"] in _EMPTY]
    if not empty:
        raise FlashEvalError(explain(errors, file))
    for error in empty:
        *parents, key = location_of(error, file.document)
        section: Any = file.document
        for parent in parents:
            section = section[parent]
        section[key] = _EMPTY[error["type"]]()
    return _validated(file)


def _check_filters(contract: Contract, file: YamlFile) -> None:
    for location, filter in _local_filters(contract):
        try:
            compile_filter(filter)
        except FlashEvalError as error:
            raise FlashEvalError(at(location, file, str(error).removeprefix("filter: "))) from None


def _local_filters(contract: Contract) -> Iterator[tuple[Location, dict[str, Any]]]:
    """The filters that run here. MongoDB knows more operators, and checks its own."""
    for name, own in contract.operations.items():
        source = contract.operation(name).source
        if source.path or source.sql:
            section = ("operations", name) if own.source.filter else ()
            yield (*section, "source", "filter"), source.filter
        for slice_name, filter in own.slices.items():
            yield ("operations", name, "slices", slice_name), filter
    for name, surface in contract.surfaces.items():
        if isinstance(surface.inputs, Source) and surface.inputs.path:
            yield ("surfaces", name, "inputs", "filter"), surface.inputs.filter
