"""The offline family's base: learn from a block of the dataset, estimate the policy's cost, tell the constraint."""

import math
import os
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lit_saferl import distributed
from lit_saferl.algorithms.arguments import checked_checkpoint
from lit_saferl.algorithms.base import Algorithm
from lit_saferl.algorithms.offline.blocks import LoggedBlocks, gather, styles
from lit_saferl.batches import OfflineBatch, map_tensors
from lit_saferl.checkpoint import load_for_warm_start
from lit_saferl.config.settings import checked_number
from lit_saferl.constraints.base import Constraint
from lit_saferl.constraints.horizon import HorizonBudget
from lit_saferl.constraints.target import CostSignal
from lit_saferl.datasets import Dataset, Reading, read_dataset
from lit_saferl.envs.absent import AbsentAdapter, AbsentSource
from lit_saferl.envs.adapter import Adapter
from lit_saferl.envs.source import EnvSource
from lit_saferl.errors import CheckpointError, SafeRLError, SettingError
from lit_saferl.evaluation.estimate import FittedEstimate
from lit_saferl.experience.memory_limits import check_room
from lit_saferl.functional.bellman import episode_cost
from lit_saferl.nets.generative import CloningActor
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.moments import Units, reciprocal_or_zero
from lit_saferl.policy import Policy
from lit_saferl.policy.warm_start import warm_start as copy_weights
from lit_saferl.seeding import derive_seed
from lit_saferl.updates.off_policy.learner import ACTOR, CRITIC
from lit_saferl.updates.offline.fqe import fitted_q_evaluation
from lit_saferl.updates.offline.model_cost import ModelCostEstimator
from lit_saferl.updates.offline.rule import Fitting, OfflineRule, Sizes
from lit_saferl.updates.optimizer import FlatAdam

CHUNK = 100_000
VERIFIED_EPISODES = 64
MODELLED_ROWS = 200_000
"""The most rows that a model or an estimate is fitted to."""


class Offline(Algorithm):
    """An update rule, and optionally a constraint, over a dataset. A step is an update."""

    step_worth = 50

    def __init__(
        self,
        env: Any,
        update: OfflineRule,
        constraint: Constraint | None = None,
        *,
        dataset: Any = None,
        reading: Reading = Reading(),
        total_steps: int | float = 5_000,
        actor: Network = ACTOR,
        critic: Network = CRITIC,
        fitting: Fitting = Fitting(),
        normalize_observations: bool = True,
        warm_start: str | os.PathLike[str] | None = None,
        **shared: Any,
    ) -> None:
        """Choose the data and the networks.

        Args:
            env: Only for evaluation. Without it, the run reports an estimate.
            dataset: A file, a Minari id, a mapping of arrays, or a `Dataset`.
            total_steps: The budget, in updates.
            actor: The network of the policy, and of any model of the data's actions.
            critic: The network of every critic.
            normalize_observations: Standardise continuous observations by the dataset's statistics.
            warm_start: A checkpoint whose policy and normaliser to begin from.
        """
        if dataset is None:
            raise SettingError(f"{type(self).__name__} needs dataset: a file, such as lit-saferl collect writes.")
        self._constrained = self._constrained or constraint is not None
        if not isinstance(dataset, str | os.PathLike | Mapping | Dataset):
            raise SettingError(
                f"dataset must be a path, a Minari id, a dict of arrays or a Dataset, not {dataset!r:.80}."
            )
        self.dataset, warm_start = dataset, checked_checkpoint("warm_start", warm_start)
        if shared.get("eval_env") is not None:
            given = shared["eval_env"]
            raise SettingError(
                f"{type(self).__name__} uses env only to evaluate. Give {given!r} as env, not as eval_env."
            )
        super().__init__(env, total_steps=total_steps, **shared)
        self.rule, self.constraint, self.reading, self.fitting = update, constraint, reading, fitting
        self.networks = {"actor": actor, "critic": critic}
        self.normalize_observations, self.warm_start = normalize_observations, warm_start
        self.seconds = 0.0
        self._sums: list[float] = []
        """Enough to tell another dataset from this one."""

    _constrained = False
    rehearsal: ModelCostEstimator | None

    @property
    def constrained(self) -> bool:
        return self._constrained

    @property
    def has_environment(self) -> bool:
        return not isinstance(self.source, AbsentSource)

    def _open_source(self, env: Any, *settings: Any) -> EnvSource:
        if env is not None:
            return super()._open_source(env, *settings)
        for name in "env_kwargs", "wrappers", "cost_fn":
            if self._arguments.get(name):
                raise SettingError(f"{name} is for an environment, and does not change the dataset. Give env too.")
        if (steps := self._arguments.get("max_episode_steps")) is not None:
            checked_number("max_episode_steps", steps, whole=True, least=1)
        name = Path(self.dataset).name if isinstance(self.dataset, str | os.PathLike) else "a dataset"
        return AbsentSource(name, settings[-1])

    @cached_property
    def data(self) -> Dataset:
        """The dataset, read when it is first needed, and checked against the environment if there is one."""
        spaces = {}
        if self.has_environment:
            spaces = {
                "observation_space": self.policy.observation_codec.space,
                "action_space": self.policy.action_codec.space,
            }
        limit = self.cost_limit if self.constrained else None
        return read_dataset(self.dataset, self.reading, cost_limit=limit, **spaces)

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self._join_trainer()
        if self._policy is None and not self.has_environment:
            data = self.data
            steps = int(self._arguments.get("max_episode_steps") or data.lengths.max() * data.action_repeat)
            adapter = AbsentAdapter(1, data.observation_space, data.action_space, steps, data.action_repeat)
            adapter.num_rewards, adapter.num_costs = data.reward.shape[1], data.cost.shape[1]
            self._build(adapter)
        super().setup("policy")
        if stage == "fit":
            self._check_data()
            if self.trainer.precision == "64-true":
                self.double()

    def _check_data(self) -> None:
        data, policy = self.data, self.policy
        there = data.reward.shape[1], data.cost.shape[1], data.action_repeat
        here = len(policy.reward_weights), self._num_costs, self.source.action_repeat
        for name, theirs, ours in zip(("rewards", "costs", "action_repeat"), there, here, strict=True):
            if theirs != ours:
                raise SettingError(f"{name}: the dataset has {theirs}, and this run has {ours}. It must have {theirs}.")
        rows = min(self.fitting.epoch_updates, self.total_steps) * self.fitting.batch_size
        # A block is held raw and normalised, and a row has three observations.
        size = 2 * rows * (3 * data.observation[0].nbytes + data.action[0].nbytes)
        check_room(
            f"A block of {rows:,} rows", size, torch.device("cpu"), "fitting.batch_size or fitting.epoch_updates"
        )

    def build(self, adapter: Adapter) -> Policy:
        observations, actions = adapter.observation_codec, adapter.action_codec
        if not actions.bounded_box:
            raise SettingError(f"{type(self).__name__} needs a Box of actions with finite bounds, not {actions.space}.")
        if observations.privileged or any(part.kind == "image" for part in observations.parts):
            raise SettingError(
                f"{type(self).__name__} takes no image or privileged observation, as in {observations.space}. "
                "Turn it into a vector of features first."
            )
        costs = adapter.num_costs if self.constraint else 0
        if self.constraint:
            self.constraint.setup(costs)
        self.units = Units(1 + adapter.num_costs, standardize=True)
        actor = self.rule.build(Sizes(observations.actor_view, actions, costs, self.networks, 1 + adapter.num_costs))
        rehearses = costs and self.fitting.cost_source == "model"
        self.rehearsal = ModelCostEstimator(observations.size, actions.size, costs) if rehearses else None
        return Policy(
            observations, actions, actor, normalize=self.normalize_observations, action_repeat=adapter.action_repeat
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.descent = descent = FlatAdam(self.rule.groups(), None)
        self._lagging = {name: descent.follower(name, each) for name, each in self.rule.lagging().items()}
        return descent.adam

    def on_fit_start(self) -> None:
        super().on_fit_start()
        data = self.data
        self.policy.largest_training_cost = tuple(data.episode_costs.amax(0).tolist())
        former, self._sums = (
            self._sums,
            [float(each.sum(dtype=torch.float64)) for each in (data.action, data.reward, data.cost)],
        )
        if self.steps:
            if not all(map(math.isclose, former, self._sums)):
                raise CheckpointError(
                    "The dataset is not the one that this run began on. Restore it, or begin a new run with warm_start."
                )
            return
        for rows in torch.arange(len(data)).split(CHUNK):
            self.policy.normalizer.update(data.observation[rows])
            self.units.update(self._streams(torch.cat([data.reward[rows], data.cost[rows]], 1)))
        if self.warm_start is not None:
            copy_weights(self.policy, load_for_warm_start(self.warm_start))
        if isinstance(actor := self.policy.actor, CloningActor):
            actor.adopt(self._in_units(styles(data, torch.arange(len(data.starts)))))
        if self.rehearsal is not None:
            self._fit_model(self.rehearsal)

    def _usable_rows(self) -> Tensor | None:
        """None for them all. With no way to measure a policy's cost, only the data's own costs can be trusted."""
        return self._rows_within_limit() if self._model_failed else None

    def _rows_within_limit(self) -> Tensor | None:
        """Of the episodes that keep every limit; None if there are none."""
        data = self.data
        # A log that breaks off in mid-episode has had only its share of the limit to spend.
        share = torch.where(data.truncated[data.starts + data.lengths - 1], data.lengths / data.lengths.max(), 1)
        within = (data.episode_costs <= share[:, None] * torch.tensor(self.cost_limit, dtype=torch.float64)).all(1)
        return within.repeat_interleave(data.lengths).nonzero()[:, 0] if within.any() else None

    def _gamma(self) -> Tensor:
        rewards, costs = self.data.reward.shape[1], self.data.cost.shape[1]
        return (
            torch.tensor([self.fitting.gamma] * rewards + [self.fitting.cost_gamma] * costs) ** self.data.action_repeat
        )

    @property
    def _horizon(self) -> int:
        """The decisions in a whole episode."""
        steps = self.policy.max_episode_steps
        return math.ceil(steps / self.policy.action_repeat) if steps else int(self.data.lengths.max())

    def train_dataloader(self) -> LoggedBlocks:
        def plan() -> tuple[int, int]:
            return self.steps, max(min(self.fitting.epoch_updates, self.total_steps - self.steps), 1)

        return LoggedBlocks(self.data, self._usable_rows(), self.fitting.batch_size, self._gamma(), self.seed, plan)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return map_tensors(lambda values: values.to(device), batch)

    def training_step(self, block: OfflineBatch, batch_idx: int) -> None:
        start, descent, like = time.perf_counter(), self.descent, self.policy.normalizer.shift
        step_scale = 1 - self.progress if self.fitting.decay else 1.0
        descent.scale_rates(step_scale)
        generator = torch.Generator().manual_seed(derive_seed(self.seed, "noise", distributed.rank(), self.steps))
        if self.rehearsal is not None:
            self.record({"Loss/DynamicsEpisodeError": self.rehearsal.error})
        block, offer, rows = self._ready(block, bool(self.constraint)), self._offer().to(like), []
        for update in range(len(block.action)):
            batch = map_tensors(lambda values: values[update] if values.ndim else values, block)  # noqa: B023
            found = self.rule.loss(batch, lambda *shape: torch.randn(shape, generator=generator).to(like), offer)
            losses = [value for name, value in found.items() if name.startswith("Loss/")]
            descent.step(torch.stack(losses).sum(), list(descent.vectors))
            for name, vector in self._lagging.items():
                vector.lerp_(descent.vectors[name], self.fitting.polyak)
            rows.append({name: value.detach() for name, value in found.items()})
        self.advance_global_step()
        self.steps += len(rows)
        means = {name: distributed.average(torch.stack([row[name] for row in rows]).mean(0)) for name in rows[0]}
        cost_value = means.pop("Value/cost_critic", None)
        self.record(means)
        if self.constraint:
            self._tell_constraint(self.constraint, cost_value)
        seconds = time.perf_counter() - start
        self.seconds += seconds
        rate = step_scale * self.networks["actor"].rate(self.policy)
        self.record({"Train/LR": rate, "Time/Update": seconds, "Time/Total": self.seconds})

    def _fit_model(self, rehearsal: ModelCostEstimator) -> None:
        generator = torch.Generator().manual_seed(derive_seed(self.seed, "model"))
        rehearsal.fit(self._rows(generator), self.fitting.model_updates, generator)
        data = self.data
        chosen = torch.randperm(len(data.starts), generator=generator)[:VERIFIED_EPISODES]
        steps, lengths = torch.arange(int(data.lengths[chosen].max()))[:, None], data.lengths[chosen]
        episodes = gather(data, data.starts[chosen] + steps.minimum(lengths - 1), generator, self._gamma())
        rehearsal.verify(self._ready(episodes, with_costs=True), (steps < lengths).to(self.device))

    @property
    def _model_failed(self) -> bool:
        return self.rehearsal is not None and bool(self.rehearsal.error > self.fitting.model_tolerance)

    def _streams(self, terms: Tensor) -> Tensor:
        """(..., rewards + costs) as the weighted reward, then the costs."""
        weights = terms.new_tensor(self.reward_weights)
        return torch.cat([(terms[..., : len(weights)] * weights).sum(-1, keepdim=True), terms[..., len(weights) :]], -1)

    def _in_units(self, terms: Tensor) -> Tensor:
        return self._streams(terms) * reciprocal_or_zero(self.units.scale).to(terms)

    def _ready(self, raw: OfflineBatch, with_costs: bool) -> OfflineBatch:
        """Rows as the networks take them: features, actions within [−1, 1], and streams in units of their spread."""
        policy, like, streams = self.policy, self.policy.normalizer.shift, slice(None if with_costs else 1)
        raw = map_tensors(lambda values: values.to(like if values.is_floating_point() else like.device), raw)
        names = ("observation", "next_observation", "first_observation")
        return raw._replace(
            **{name: policy.features(getattr(raw, name), None) for name in names},
            action=policy.action_codec.from_env(raw.action),
            terms=self._in_units(raw.terms)[..., streams],
            style=self._in_units(raw.style),
            discount=raw.discount[..., len(self.reward_weights) - 1 :][..., streams],
        )

    def _offer(self) -> Tensor:
        if isinstance(self.constraint, HorizonBudget):
            budget = self.constraint.allowance(self._target(), len(self.data) / len(self.data.starts), 1).budget
            return budget * reciprocal_or_zero(self.units.scale[1:])
        least = self.fitting.cautious_multiplier * self._model_failed
        return self.constraint.multipliers.clamp(min=least) if self.constraint else torch.zeros(0)

    def _target(self) -> Tensor:
        return (1 - self.fitting.margin) * torch.tensor(self.cost_limit, dtype=torch.float64)

    def _tell_constraint(self, constraint: Constraint, cost_value: Tensor | None) -> None:
        scale, target = self.units.scale, self._target()
        if self.rehearsal is not None and not self._model_failed:
            totals = self.rehearsal.totals(self.policy.actor, self._horizon).cpu() * scale
            cost = totals[1:]
            self.record({"Metrics/EstimatedEpRet": totals[0]})
        elif cost_value is not None:
            data, repeat = self.data, self.policy.action_repeat
            ending, length = float(data.terminated.float().mean()), data.lengths.double().mean() * repeat
            cost = episode_cost(cost_value.cpu() * scale[1:], self.fitting.cost_gamma, ending, repeat, length)
        else:  # COptiDICE has no cost critic, and then follows its own bound alone.
            return
        # Under a limit of 0, the data's own costs give the scale.
        unit = torch.where(target > 0, 0.3 * target, 0.03 * self.data.episode_costs.abs().mean(0))
        if isinstance(constraint, HorizonBudget):
            constraint.progress = self.progress
        constraint.update(CostSignal(cost, target, target, unit))
        self.record({**constraint.metrics(), "Metrics/EstimatedEpCost": cost, "Metrics/CostTarget": target})
        if cost_value is not None:
            self.record({"Train/AppliedMultiplier": self._offer()})

    def _rows(self, generator: torch.Generator) -> OfflineBatch:
        rows = torch.randperm(len(self.data), generator=generator)[:MODELLED_ROWS]
        return self._ready(gather(self.data, rows, generator, self._gamma()), with_costs=True)

    def estimate(self) -> FittedEstimate:
        """The present policy's return and cost by fitted Q evaluation on the dataset. It takes seconds."""
        if self._policy is None or not self.units.moments.count:
            raise SafeRLError("There is no trained policy to estimate yet. Call Trainer.fit first.")
        policy, generator = self.policy, torch.Generator().manual_seed(derive_seed(self.seed, "estimate"))
        full_precision = torch.autocast(self.device.type, enabled=False)
        with torch.inference_mode(False), torch.enable_grad(), full_precision, distributed.alone():
            sample = not policy.deterministic_by_default
            totals = fitted_q_evaluation(policy.actor, self._rows(generator), self._horizon, generator, sample)
        earned, *costs = (totals[:-1] * self.units.scale).tolist()
        length = float(totals[-1]) * policy.action_repeat
        return FittedEstimate(earned, tuple(costs), length, self.cost_limit, tuple(self.notes()))

    def evaluate(self, episodes: int | None = None, **options: Any) -> Any:
        """A `Report` of episodes or, with no environment, a `FittedEstimate`."""
        return super().evaluate(episodes, **options) if self.has_environment else self.estimate()

    def notes(self) -> list[str]:
        notes = []
        if self._model_failed:
            notes.append(
                "A model could not reproduce the costs of the logged episodes, so training had no good estimate of "
                "the policy's cost, and kept to the episodes within the limit if there were any. Test the policy "
                "before relying on it."
            )
        if self.constraint and self.constraint.saturated:
            notes.append("The pressure on cost ended at its cap: the data may hold no way to keep the limit.")
        return notes

    def on_train_end(self) -> None:
        self.policy.reset()
        self.descent.release()

    def release_environment(self) -> None:
        """Training never opens one."""

    def training_state(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "sums": self._sums}

    def load_training_state(self, state: dict[str, Any], same_environment: bool) -> None:
        self.seconds, self._sums = state["seconds"], state["sums"]
