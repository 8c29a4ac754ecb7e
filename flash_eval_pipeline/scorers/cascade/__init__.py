"""Cascade policies: when a cheap model's answer is kept, and when the baseline is asked instead."""
