"""The local page on which people label samples and rate pairs."""
