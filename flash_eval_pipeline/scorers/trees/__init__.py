"""Comparing JSON values leaf by leaf, for the scorers of JSON and of tool calls."""
