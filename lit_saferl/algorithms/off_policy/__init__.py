"""Algorithms that learn from a replay of their past steps."""
