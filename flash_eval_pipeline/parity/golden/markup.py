"""What `source.strip_html` does to a value."""

from typing import Any

_BLOCKS = "p, div, br, li, tr, td, th, h1, h2, h3, h4, h5, h6, blockquote, section, article, figcaption"


def without_html(value: Any) -> Any:
    from selectolax.lexbor import LexborHTMLParser

    if isinstance(value, list):
        return [without_html(item) for item in value]
    if isinstance(value, dict):
        return {key: without_html(item) for key, item in value.items()}
    if not isinstance(value, str) or not ("<" in value or "&" in value):
        return value
    page = LexborHTMLParser(value)
    page.strip_tags(["script", "style"])
    for block in page.css(_BLOCKS):
        block.insert_before("\n")
        block.insert_after("\n")
    lines = (" ".join(line.split()) for line in page.text().splitlines())
    return "\n".join(filter(None, lines))
