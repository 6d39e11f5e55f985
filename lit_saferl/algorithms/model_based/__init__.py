"""Algorithms that plan through a learned model."""
