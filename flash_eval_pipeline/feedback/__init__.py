"""Interactions from live traffic, and the product metrics over them."""
