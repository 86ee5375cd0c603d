"""Probabilistic models learned from streams."""
