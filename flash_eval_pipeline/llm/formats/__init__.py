"""Requests, responses and token counts, read from the shapes in which providers and logging tools write them."""
