"""Text that came from outside."""


def storable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which no UTF-8 file or request can hold. It becomes `?`."""
    return text.encode(errors="replace").decode()
