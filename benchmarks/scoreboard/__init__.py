"""Algorithms × tasks × seeds, beside the published results. Run it as `python -m benchmarks.scoreboard`."""
