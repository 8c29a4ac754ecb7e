"""Sizes past which input is refused. Each is far above real use; docs/files.md lists them."""

MAX_CONTRACT_BYTES = 1_000_000
MAX_SAMPLE_CHARS = 2_000_000
MAX_NESTING = 64
MAX_ANSWER_CHARS = 200_000
MAX_ANSWER_ITEMS = 500
MAX_ITEM_CHARS = 1_000
