"""Episodes into a report."""

from lit_saferl.evaluation.episodes import run_episodes
from lit_saferl.evaluation.evaluator import evaluate
from lit_saferl.evaluation.report import Report

__all__ = ["Report", "evaluate", "run_episodes"]
