"""Open models in this process: finding, sizing and loading them. The libraries come with the `train` extra."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from flash_eval_pipeline.core.errors import FlashEvalError

_EXTRA = ("torch", "transformers", "peft", "trl")
_GB = 10**9
_OVERHEAD_BYTES = _GB // 2
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_extra(purpose: str) -> None:
    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        raise FlashEvalError(
            f"{purpose} needs the `train` extra ({', '.join(missing)} not installed). "
            'In Flash Eval\'s folder, run: pip install ".[train]"'
        )


def located(name: str, folder: Path) -> str:
    """The path of a model's folder, if there is one of that name beside the contract; else a Hugging Face id."""
    path = folder / Path(name).expanduser()
    return str(path.resolve()) if path.is_dir() else name


def device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def load_tokenizer(name: str) -> Any:
    with _loading(name) as transformers:
        transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)  # its errors are the clearer
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not (tokenizer.chat_template and tokenizer.eos_token):
        raise FlashEvalError(f"The model '{name}' has no chat template. Use its instruction-tuned version.")
    return tokenizer


def load_weights(name: str) -> Any:
    with _loading(name) as transformers:
        return transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=_number_type(), device_map=device(), trust_remote_code=False
        )


def require_memory(name: str, training_tokens: int = 0, lora_rank: int = 0) -> None:
    """Refuse, before the weights are fetched, a model that is not going to fit."""
    needed, free = needed_bytes(name, training_tokens, lora_rank), free_bytes()
    if needed > free:
        task, less = ("Training", ", or lower `training.max_length`") if training_tokens else ("Running", "")
        where = "the GPU has" if device() == "cuda" else "there is no GPU and this machine has"
        raise FlashEvalError(
            f"{task} '{name}' takes about {needed / _GB:.1f} GB of memory, but {where} {free / _GB:.1f} GB free. "
            f"Use a GPU with that much, or a smaller model such as HuggingFaceTB/SmolLM2-360M-Instruct{less}."
        )


def needed_bytes(name: str, training_tokens: int, lora_rank: int) -> int:
    """An estimate from the model's shape: weights, adapters with their optimizer's state, and activations."""
    import torch

    with _loading(name) as transformers, torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        shape = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    head, size = shape.get_output_embeddings(), _number_type().itemsize
    linear = [module for module in shape.modules() if isinstance(module, torch.nn.Linear) and module is not head]
    widths = sum(module.in_features + module.out_features for module in linear)
    text = config.get_text_config()
    # A GPU keeps only each layer's input, and works one layer out again at a time.
    kept = (
        text.hidden_size * text.num_hidden_layers + widths // text.num_hidden_layers if device() == "cuda" else widths
    )
    activations = training_tokens * (2 * kept * size + 4 * text.vocab_size)
    return int(shape.num_parameters() * size + 20 * lora_rank * widths + activations + _OVERHEAD_BYTES)


def free_bytes() -> int:
    import psutil
    import torch

    gc.collect()  # the model of an earlier stage refers to itself, and would count as in use
    if device() == "cuda":
        return int(torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated())
    free = [psutil.virtual_memory().available]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            free.append(int(Path(file).read_text()) - psutil.Process().memory_info().rss)
    return int(min(free))


@cache
def _number_type() -> Any:
    import torch

    if device() == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError) as error:
        raise FlashEvalError(
            f"The model '{name}' cannot be loaded: {str(error).partition(chr(10))[0][:200]} "
            "Give a model's folder or its Hugging Face id, and for a gated model set HF_TOKEN."
        ) from None
