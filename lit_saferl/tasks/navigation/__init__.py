"""Safety-Gymnasium's navigation benchmark (after OpenAI's Safety Gym), written as a batch."""

from lit_saferl.tasks.navigation.task import NavigationTask

__all__ = ["NavigationTask"]
