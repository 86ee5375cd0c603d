"""Markov chains, and what all sequence models share."""
