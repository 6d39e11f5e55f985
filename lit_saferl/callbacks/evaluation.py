"""Evaluation episodes during training."""

from dataclasses import replace
from typing import Any

import lightning
import numpy as np
import torch

from lit_saferl.algorithms.base import Algorithm
from lit_saferl.callbacks.ranking import MIN_EPISODES_TO_RANK, could_win, rank, shown_within
from lit_saferl.callbacks.schedule import checked_interval, crossed
from lit_saferl.evaluation import Report
from lit_saferl.evaluation.episodes import checked_episodes
from lit_saferl.evaluation.report import joined
from lit_saferl.evaluation.sharing import shared_out
from lit_saferl.seeding import derive_seed

TIMES = 10
MOST_SHARE = 0.25
"""By default, evaluations are skipped while they have taken more than this share of training's steps."""
EXTRA_SHARE = 0.04
"""The share of the run's steps that candidates' further episodes may take, where episodes are long."""
CANDIDATE_SHARE = 0.1
"""By default, a candidate gets more than `MIN_EPISODES_TO_RANK` episodes only within this share of the run's steps."""
FEW_STEPS = 5000
SECOND_BATCH = 25
"""A candidate has this many episodes, and then `MIN_EPISODES_TO_RANK`, before their number doubles."""


class Evaluation(lightning.Callback):
    """Adds `Metrics/TestEp*` to the epoch's row, and keeps track of the best policy so far.

    Args:
        episodes: How many episodes an evaluation begins with.
        max_episodes: A policy that could become the best gets more, up to this many, until it is shown to be
            within the limit. Where episodes are long, the default schedule limits these.
        every_steps: Environment steps between evaluations, besides those after the first and last epochs.
            By default a tenth of the run, or more while evaluating has taken over a quarter as many
            steps as training.
        deterministic: Take the most likely action, or sample. By default the first for Box actions.
    """

    def __init__(
        self,
        episodes: int = 5,
        max_episodes: int = 400,
        every_steps: int | float | None = None,
        deterministic: bool | None = None,
    ) -> None:
        self.episodes = checked_episodes(episodes, "evaluation.episodes")
        self.max_episodes = checked_episodes(max_episodes, "evaluation.max_episodes")
        self.every_steps = checked_interval("evaluation.every_steps", every_steps)
        self.deterministic = deterministic
        self.report: Report | None = None
        """The latest evaluation; None until there has been one in this process."""
        self.best: Report | None = None
        self.best_steps: int | None = None
        """The step count at which the best policy was evaluated."""
        self._metrics: dict[str, float] = {}
        self._seen = self._spent = self._extra = 0

    def on_train_start(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        if algorithm.steps == 0:
            self.report = None
            self.load_state_dict({"metrics": {}, "spent": 0, "extra": 0, "best": None})
        self._seen = algorithm.steps
        # Lightning's monitors fail on a missing metric, and a resumed Trainer has forgotten them all.
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in self._metrics.items()})

    def on_train_epoch_end(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        before, self._seen = self._seen, algorithm.steps
        if algorithm.has_environment and algorithm.steps > before and self._due(algorithm, before):
            self._evaluate(algorithm)

    def _due(self, algorithm: Algorithm, before: int) -> bool:
        steps = algorithm.steps
        if not self._metrics or steps >= algorithm.total_steps:
            return True
        if self.every_steps is not None:
            return crossed(before, steps, self.every_steps)
        affordable = self._spent <= MOST_SHARE * steps * algorithm.step_worth
        return affordable and crossed(before, steps, algorithm.total_steps / TIMES)

    def _can_afford_more(self, algorithm: Algorithm, report: Report, best: Report | None) -> bool:
        total, steps = (count * algorithm.step_worth for count in (algorithm.total_steps, algorithm.steps))
        enough = min(MIN_EPISODES_TO_RANK, self.max_episodes)
        cheap = enough * report.lengths.mean() <= max(total / 100, FEW_STEPS)
        # This allowance is kept for the second half of the run: earlier policies are nearly always overtaken.
        rationed = self._extra <= EXTRA_SHARE * (2 * steps - total)
        # Until some policy is known to be safe, the choice would otherwise rest on a few episodes of each.
        searching = 2 * steps >= total and not (best and shown_within(best, enough))
        return bool(self.every_steps is not None or steps >= total or cheap or rationed or searching)

    def _most_episodes(self, algorithm: Algorithm, report: Report) -> int:
        if self.every_steps is not None:
            return self.max_episodes
        affordable = CANDIDATE_SHARE * algorithm.total_steps * algorithm.step_worth / report.lengths.mean()
        return min(max(int(affordable), MIN_EPISODES_TO_RANK), self.max_episodes)

    def _evaluate(self, algorithm: Algorithm) -> None:
        def run(episodes: int, done: int) -> Report:
            # Fresh seeds each time, none of which a final report uses.
            seed = derive_seed(algorithm.seed, "evaluation", algorithm.steps, done)
            return shared_out(algorithm.evaluate, episodes, seed=seed, deterministic=self.deterministic)

        best = self.best and _as_now(self.best, algorithm)
        report = first = run(self.episodes, 0)
        if algorithm.constrained and self._can_afford_more(algorithm, first, best):
            # The run must not end on an early, idle best for want of a few episodes.
            patient = algorithm.steps >= algorithm.total_steps > 2 * (self.best_steps or algorithm.steps)
            most = self.max_episodes if patient else self._most_episodes(algorithm, first)
            while could_win(report, best, most, patient):
                done = report.episodes
                total = next((count for count in (SECOND_BATCH, MIN_EPISODES_TO_RANK) if count > done), 2 * done)
                report = joined(report, run(min(total, most) - done, done))
        if best is None or self._rank(report, algorithm) > self._rank(best, algorithm):
            self.best, self.best_steps = report, algorithm.steps
        self.report, self._metrics = report, report.metrics()
        self._spent += int(report.lengths.sum())
        self._extra += int(report.lengths.sum() - first.lengths.sum())
        algorithm.metrics.update(self._metrics)

    def _rank(self, report: Report, algorithm: Algorithm) -> tuple[float, ...]:
        return rank(_as_now(report, algorithm), algorithm.constrained, min(MIN_EPISODES_TO_RANK, self.max_episodes))

    def matches(self, state: dict[str, Any], algorithm: Algorithm) -> bool:
        """Whether the best policy so far is at least as good as the best of a `state_dict`."""
        assert self.best is not None
        return self._rank(self.best, algorithm) >= self._rank(_best_of(state), algorithm)

    def state_dict(self) -> dict[str, Any]:
        best = self.best and {
            "steps": self.best_steps,
            "episodes": [
                values[self.best.distinct].tolist()
                for values in (self.best.rewards, self.best.costs, self.best.lengths)
            ],
            "conditions": [self.best.cost_limit, self.best.reward_weights, self.best.deterministic],
        }
        return {"metrics": self._metrics, "spent": self._spent, "extra": self._extra, "best": best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._metrics, self._spent, self._extra = state["metrics"], state["spent"], state["extra"]
        self.load_best(state)

    def load_best(self, state: dict[str, Any] | None) -> None:
        """Take only the best policy's record from a `state_dict`; with None, forget it."""
        self.best = self.best_steps = None
        if state and state["best"]:
            self.best, self.best_steps = _best_of(state), state["best"]["steps"]


def _best_of(state: dict[str, Any]) -> Report:
    rewards, costs, lengths = map(np.array, state["best"]["episodes"])
    return Report(rewards, costs, lengths, *state["best"]["conditions"])


def _as_now(report: Report, algorithm: Algorithm) -> Report:
    """The limit and the weights may have been changed since it was made."""
    return replace(
        report, cost_limit=algorithm.cost_limit, reward_weights=algorithm.reward_weights, risk=algorithm.risk
    )
