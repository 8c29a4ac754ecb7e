"""Flash Eval. The names in `__all__` and `definitions.defs` are the public API; all else is internal."""

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.core.version import VERSION as __version__

__all__ = ["FlashEvalError", "__version__"]
