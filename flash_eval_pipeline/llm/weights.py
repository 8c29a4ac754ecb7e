"""Which weights a model's entry stands for, so that a retrained model is never taken for the old one."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from flash_eval_pipeline.core.contract.models import Model
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.hashing import fingerprint, short
from flash_eval_pipeline.llm.local_models import located, require_extra

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


@dataclass(frozen=True)
class Weights:
    """What a local model loads."""

    base: str
    adapter: Path | None
    base_version: str | None
    version: str | None


def weights_version(model: Model) -> str | None:
    """Of the entry's adapter and its model's folder. None where it has neither on this machine."""
    parts = [part for part in (_base_version(model), adapter_version(model)) if part]
    return f"{int(short(fingerprint(parts)), 16):015}" if parts else None  # digits, like a provider's snapshot


def adapter_version(model: Model) -> str | None:
    """By content, so it is the same on every machine that has the adapter."""
    file = _adapter_folder(model) / ADAPTER_WEIGHTS
    return _content_hash(file, _stamp(file)) if model.adapter and file.is_file() else None


def local_weights(key: str, model: Model) -> Weights:
    """Or a message about what is missing."""
    require_extra(f"The local model '{key}'")
    base, adapter = located(model.model or "", model.folder), _adapter_folder(model) if model.adapter else None
    if adapter:
        try:
            (adapter / ADAPTER_WEIGHTS).stat()
            made_for = json.loads((adapter / ADAPTER_CONFIG).read_bytes()).get("base_model_name_or_path") or base
        except (OSError, ValueError):
            raise FlashEvalError(
                f"Model '{key}' has no adapter in {model.adapter}. Train it with `flash-eval train sft` or `dpo`."
            ) from None
        if Path(made_for).name != Path(base).name:
            raise FlashEvalError(f"{model.adapter} was trained on '{made_for}', not '{model.model}'. Train it again.")
    return Weights(base, adapter, _base_version(model), weights_version(model))


def _adapter_folder(model: Model) -> Path:
    return model.folder / Path(model.adapter or "").expanduser()


def _base_version(model: Model) -> str | None:
    """By the files' sizes and times: a whole model is too large to read for every command."""
    folder = model.folder / Path(model.model or "").expanduser()
    if model.provider != "local" or not folder.is_dir():
        return None
    return fingerprint({file.name: _stamp(file) for file in folder.iterdir() if file.is_file()})


def _stamp(file: Path) -> tuple[int, int]:
    return file.stat().st_size, file.stat().st_mtime_ns


@lru_cache
def _content_hash(file: Path, stamp: tuple[int, int]) -> str:
    from flash_eval_pipeline.storage.files import file_hash  # its package is too heavy for an application's start

    return file_hash(file)
