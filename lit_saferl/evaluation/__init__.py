"""Episodes into a report."""

from lit_saferl.evaluation.episodes import run_episodes
from lit_saferl.evaluation.report import Report
from lit_saferl.evaluation.sources import evaluate

__all__ = ["Report", "evaluate", "run_episodes"]
