"""Flash Eval. The names in `__all__` and `definitions.defs` are the public API; all else is internal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.version import VERSION as __version__

if TYPE_CHECKING:
    from flash_eval_pipeline.serve.gateway import CallFailed, Gateway, Reply

__all__ = ["CallFailed", "FlashEvalError", "Gateway", "Reply", "__version__"]


def __getattr__(name: str) -> Any:
    """The gateway loads on use, so that the command line starts at once."""
    if name in __all__:
        return getattr(import_module(f"{__name__}.serve.gateway"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
