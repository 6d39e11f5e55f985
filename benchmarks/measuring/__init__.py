"""The instruments behind speed.py and memory.py."""
