"""vLLM on Modal, serving the base model and every trained adapter from one GPU, behind Modal's proxy authentication.

NOT RUN: this file is written against Modal's SDK 1.7, which accepts its definitions, but it has never been deployed.

In the contract's folder, after training and again after every retraining:

    modal deploy path/to/deploy/modal_vllm.py

The models are served under their keys in the contract. docs/training.md has the contract's side.
"""

import json
import subprocess
from pathlib import Path

import modal

GPU = "L40S"
PORT = 8000
MAX_TOKENS = 8192
STARTUP_S = 600
LORA_RANKS = (8, 16, 32, 64, 128, 256)  # the limits that vLLM can be given
ADAPTERS = Path("trained") if modal.is_local() else Path("/trained")


def vllm_command(adapters: Path) -> list[str]:
    folders = sorted(file.parent for file in adapters.glob("*/training.json"))
    manifests = [json.loads((folder / "training.json").read_bytes()) for folder in folders]
    if len(bases := {manifest["base"] for manifest in manifests}) != 1:
        raise SystemExit(f"{adapters.absolute()} must hold trained adapters, all of one base model.")
    rank = max(json.loads((folder / "adapter_config.json").read_bytes())["r"] for folder in folders)
    return [
        *("vllm", "serve", bases.pop(), "--host", "0.0.0.0", "--port", str(PORT)),
        *("--tokenizer-mode", "hf"),  # Training used this one, and vLLM might choose Mistral's own.
        *("--served-model-name", *sorted({manifest["base_arm"] for manifest in manifests})),
        *("--max-model-len", str(MAX_TOKENS), "--enable-lora", "--max-loras", str(len(folders))),
        *("--max-lora-rank", str(next(limit for limit in LORA_RANKS if limit >= rank))),
        *("--lora-modules", *(f"{folder.name}={folder}" for folder in folders)),
    ]


COMMAND = vllm_command(ADAPTERS)

image = (
    modal.Image.from_registry("nvidia/cuda:13.0.0-devel-ubuntu24.04", add_python="3.12")
    .entrypoint([])
    .uv_pip_install("vllm==0.35.0")
    .add_local_dir(ADAPTERS, "/trained", ignore=[".checkpoints", ".locks"])
)
app = modal.App("flash-eval")


@app.server(
    image=image,
    gpu=GPU,
    port=PORT,
    unauthenticated=False,  # callers send Modal-Key and Modal-Secret
    secrets=[modal.Secret.from_name("huggingface")],  # HF_TOKEN, for a gated base model
    volumes={"/root/.cache/huggingface": modal.Volume.from_name("flash-eval-models", create_if_missing=True)},
    startup_timeout=STARTUP_S,
    scaledown_window=300,  # idle time is billed too
    max_containers=1,  # so that the hourly price is that of one GPU
)
class Models:
    @modal.enter()
    def start(self) -> None:
        self.process = subprocess.Popen(COMMAND)

    @modal.exit()
    def stop(self) -> None:
        self.process.terminate()
