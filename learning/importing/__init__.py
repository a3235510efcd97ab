"""Weights that were trained elsewhere: reading their files, and fitting them to a model."""
