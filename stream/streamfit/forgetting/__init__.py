"""Forgetting, written once: families that wrap any other family."""
