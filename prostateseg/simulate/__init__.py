"""Synthetic patients, from which the built-in models are made."""
