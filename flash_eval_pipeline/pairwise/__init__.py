"""Pairwise experiments: two or more models, a judge and human ratings."""
