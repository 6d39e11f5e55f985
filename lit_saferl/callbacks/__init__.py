"""Callbacks that observe and place a run. The command line adds them all; learning depends on none."""

from lit_saferl.callbacks.checkpoints import Checkpoints
from lit_saferl.callbacks.evaluation import Evaluation
from lit_saferl.callbacks.placement import Placement
from lit_saferl.callbacks.planning import PlannerLogging
from lit_saferl.callbacks.progress import Progress

__all__ = ["Checkpoints", "Evaluation", "Placement", "PlannerLogging", "Progress"]
