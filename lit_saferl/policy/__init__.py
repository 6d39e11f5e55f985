"""What acts, in training and once deployed."""

from lit_saferl.policy.controller import Controller
from lit_saferl.policy.policy import Policy

__all__ = ["Controller", "Policy"]
