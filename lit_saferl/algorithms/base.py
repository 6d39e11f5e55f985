"""What every family shares: the environment, the objective, the policy and checkpoints."""

import os
import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from lit_saferl.algorithms.evaluating import Evaluator, final_report
from lit_saferl.algorithms.objective import (
    check_count,
    check_envs_for_scenarios,
    check_limits,
    check_takes_range,
    check_takes_scenarios,
    checked_training_risk,
)
from lit_saferl.algorithms.trainer import lightning_compat
from lit_saferl.algorithms.trainer.devices import usual_acting_device, usual_replay_device
from lit_saferl.algorithms.trainer.module import TrainerModule
from lit_saferl.algorithms.trainer.workers import with_chosen_workers
from lit_saferl.checkpoints import KEY
from lit_saferl.checkpoints.algorithms import load_algorithm, load_entry, save_entry
from lit_saferl.checkpoints.arguments import to_plain
from lit_saferl.checkpoints.configs import from_config, to_config
from lit_saferl.checkpoints.paths import absolute_paths
from lit_saferl.config.arguments import recording, with_class_paths
from lit_saferl.config.limit_range import checked_range
from lit_saferl.config.limits import (
    CostLimit,
    checked_limits,
    limits_to_plain,
    names_of,
)
from lit_saferl.config.merging import merged
from lit_saferl.config.registry import unknown_setting
from lit_saferl.config.scenarios import checked_scenarios, whole_rounds
from lit_saferl.config.settings import checked_number, checked_numbers
from lit_saferl.envs.access import Environments
from lit_saferl.envs.adapter import Adapter
from lit_saferl.envs.description import TaskDescription
from lit_saferl.envs.simulators.team.env import MASKED
from lit_saferl.envs.source import EnvSource, checked_layout
from lit_saferl.errors import SafeRLError, SettingError
from lit_saferl.evaluation import Report
from lit_saferl.evaluation.space_check import check_fit, check_per_cost
from lit_saferl.experience.memory_limits import check_room
from lit_saferl.functional.columns import columns
from lit_saferl.policy import Policy
from lit_saferl.policy.saving import mixed
from lit_saferl.policy.team import TeamPolicy
from lit_saferl.spaces import ObservationCodec
from lit_saferl.spaces.team import is_team
from lit_saferl.tasks.presets import find_preset
from lit_saferl.utils import distributed
from lit_saferl.utils.exits import refusing_early_exit
from lit_saferl.utils.seeding import default_seed, derive_seed, one_thread, seed_globals


class Algorithm(TrainerModule):
    """An algorithm that a stock `lightning.Trainer` can fit and test. The run ends at `total_steps`."""

    _arguments: dict[str, Any]
    _takes_risk = _takes_limit_range = _takes_scenarios = _takes_teams = False
    _spends_a_budget = False
    """Whether its policy counts an episode's cost down from the limit, which only at_most allows."""
    _cost_limit: tuple[float, ...] | None = None
    default_envs = 1
    """How many environments to make when `num_envs` is not given."""
    step_worth = 1
    """About how many environment steps take as long as one of this run's steps."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        distributed.send_by_value(cls)
        if "__init__" in vars(cls):
            cls.__init__ = recording(cls.__init__)  # type: ignore[method-assign]

    @recording
    def __init__(
        self,
        env: Any,
        *,
        cost_limit: float | list[float] | dict[str, Any] | None = None,
        total_steps: int | float = 1_000_000,
        env_kwargs: dict[str, Any] | None = None,
        eval_env: Any = None,
        wrappers: list[Any] | None = None,
        cost_fn: Any = None,
        num_envs: int | None = None,
        workers: int | None = None,
        max_episode_steps: int | None = None,
        action_repeat: int = 1,
        reward_weights: list[float] | None = None,
        episode_window: int = 100,
        seed: int | None = None,
        observation_kinds: str | dict[str, str] | None = None,
        risk: dict[str, Any] | None = None,
        limit_range: tuple[float, float] | None = None,
        team: dict[str, Any] | None = None,
        scenarios: dict[str, Any] | list[dict[str, Any]] | int | None = None,
        **unknown: Any,
    ) -> None:
        """Set up a run. No environment is made until it is needed.

        Args:
            env: A built-in task, Gymnasium id, class, factory, import path, instance or vector environment; or a
                PettingZoo ParallelEnv.
            cost_limit: The most undiscounted cost for an episode, on average; a list for several constraints; or
                a dict by name, in which a limit may be per_step or at_least. A built-in task brings its own.
            total_steps: How long to train, in raw environment steps.
            env_kwargs: Passed to the environment's constructor.
            eval_env: The environment for evaluation, in any form that `env` takes; by default `env`.
            wrappers: Applied to each environment, innermost first.
            cost_fn: A function of (observation, action, next_observation, info), which may also name reward,
                terminated and truncated; a cost from `lit_saferl.costs`; or a list, for several constraints.
            num_envs: How many environments to step together, in each process.
            workers: Step the environments in this many processes; 0 keeps them in this one. By default a slow
                simulator gets a worker for each core, if it gives the same transitions there.
            max_episode_steps: Truncate episodes here; by default the environment's own limit.
            action_repeat: The policy holds each action for this many steps.
            reward_weights: Combine a vector reward; by default its components are added.
            episode_window: Training metrics are means over this many recent episodes.
            seed: By default random, unless `seed_everything` or `torch.manual_seed` has been called.
            observation_kinds: Overrides how the observation is read: vector or image for a Box, one_hot or digits
                for a Discrete. One word for all the parts that it fits, or a dict by the parts' names.
            risk: Limit bad episodes instead of the mean. With chance, at most that share of episodes cost more than
                cost_limit. With cvar, that worst share of them average at most cost_limit.
            limit_range: Train one policy for every limit from the first of these to the second. It starts out at
                cost_limit, which best.ckpt is judged at.
            team: For a PettingZoo environment. reward is sum or mean; cost is sum, mean or each; and share_weights
                says whether agents with the same spaces use one network.
            scenarios: Plants in each of which the limits must hold: a list of values for each of the environment's
                arguments, of which every combination is taken, or a list of dicts. The policy is not told which it is
                in. For an environment that numbers its own in info["scenario"], give their count.
        """
        super().__init__()
        for name in unknown:
            raise SettingError(unknown_setting(type(self), name))
        self._absolute_paths = absolute_paths(self._arguments)
        self.source = self._open_source(env, env_kwargs, wrappers, cost_fn, max_episode_steps, action_repeat, team)
        self.scenarios = checked_scenarios(scenarios)
        check_takes_scenarios(self, limit_range)
        self.eval_source = self.source = self.source.over(self.scenarios)
        if eval_env is not None and (eval_env is not env or self.source.copyable):
            try:
                self.eval_source = EnvSource(eval_env, None, wrappers, cost_fn, max_episode_steps, action_repeat, team)
                self.eval_source = self.eval_source.over(self.scenarios)
            except SafeRLError as error:
                raise type(error)(f"eval_env: {error}") from None
        self.num_envs, self.workers = checked_layout(num_envs, 0 if workers is None else workers)
        check_envs_for_scenarios(self.num_envs, self.scenarios)
        self.num_envs = self.num_envs and whole_rounds(self.num_envs, self.scenarios)
        self._chooses_workers, self._chosen_workers = workers is None, 0
        self.total_steps = checked_number("total_steps", total_steps, whole=True, least=1)
        self.episode_window: int = checked_number("episode_window", episode_window, whole=True, least=1)
        self.seed: int = default_seed() if seed is None else checked_number("seed", seed, whole=True, least=0)
        if not isinstance(observation_kinds, str | Mapping | None):
            raise SettingError(f"observation_kinds must be a word or a dict of words, not {observation_kinds!r}.")
        self.observation_kinds = observation_kinds
        self._evaluator = Evaluator()
        self._mixture: list[dict[str, Any]] | None = None
        """The members of the mixture in the checkpoint that it was loaded from, until it trains on."""
        self._chosen_devices: list[str] = []
        self._policy: Policy | None = None
        self._adapter: Adapter | None = None
        self._num_costs: int | None = None
        self._reward_weights = None if reward_weights is None else checked_numbers("reward_weights", reward_weights)
        self.limit_range = checked_range(limit_range)
        check_takes_range(self)
        self.cost_limit = self.source.cost_limit if cost_limit is None else cost_limit
        self.risk = checked_training_risk(self, risk)
        self.report: Report | None = None
        """What the last `Trainer.test` found."""
        self.test_options: dict[str, Any] = {}
        """The arguments of `evaluate` for `Trainer.test`."""
        self.saving_compactly = False
        """While set, checkpoints leave out what is bulky and needed only to resume exactly: the replay."""
        self.simulator_threads = 1
        self.simulator_device = torch.device("cpu")
        self.acting_device: torch.device | None = None
        """Where rollouts act. If nothing has set it or `replay_device` when a fit starts, the fit chooses."""
        self.replay_device: torch.device | None = None

    # What a family supplies.

    @property
    @abstractmethod
    def constrained(self) -> bool:
        """Whether it learns to keep the limit, rather than only reporting against it."""

    @abstractmethod
    def build(self, adapter: Adapter) -> Policy:
        """Make the networks for this environment, and return the policy."""

    @abstractmethod
    def training_state(self) -> dict[str, Any]:
        """All that resuming needs besides modules and optimisers, as tensors and builtins."""

    @abstractmethod
    def load_training_state(self, state: dict[str, Any], same_environment: bool) -> None:
        """Without `same_environment`, the saved episodes in progress must be dropped."""

    @abstractmethod
    def release_environment(self) -> None:
        """The training environment is about to be closed, or stepped by something else."""

    def notes(self) -> list[str]:
        """Sentences about this run that its report should carry."""
        return []

    def _notes_beside(self, report: Report) -> list[str]:
        """Those of the `notes` that the `report` does not refute."""
        return self.notes()

    def replay_bytes(self) -> int:
        """The room that this process's replay will take, once a fit has opened the environment."""
        return 0

    def _env_count(self) -> int:
        """How many environments this run makes when `num_envs` is not given."""
        return self.default_envs

    def _open_source(self, env: Any, *settings: Any) -> EnvSource:
        return EnvSource(env, *settings)

    # What users and callbacks use.

    @property
    def has_environment(self) -> bool:
        return True

    @property
    def environments(self) -> Environments:
        """The environments that it trains on, for a callback to read or change."""
        if self._adapter is None:
            raise SafeRLError(
                "The environments are open only during a fit. Reach them from a callback, in on_train_start or later."
            )
        return Environments(self._adapter.simulator)

    @property
    def policy(self) -> Policy:
        """What acts, and what `lit_saferl.load` gives back."""
        self.setup("policy")
        assert self._policy is not None
        return self._policy

    @property
    def task(self) -> TaskDescription:
        """The environment with all its settings, and the limits as they now stand."""
        task = self.source.description.with_limits(self.cost_limit, self.risk)
        return task if self.eval_source is self.source else task.judged_on(self.eval_source.description)

    @property
    def cost_limit(self) -> tuple[float, ...] | None:
        """One limit for each constraint. A callback may set it during the run; of limits by name, only some."""
        return self._cost_limit

    @cost_limit.setter
    def cost_limit(self, limit: CostLimit | None) -> None:
        limits = checked_limits(limit, self._cost_limit)
        check_limits(self, limits)
        self._cost_limit = limits
        self.source.cost_names = self.eval_source.cost_names = names_of(limits)
        if self._policy is not None:
            self._policy.cost_limit = limits
            self._on_objective_changed()

    @property
    def reward_weights(self) -> tuple[float, ...]:
        """One weight for each component of the reward. A callback may set them during the run."""
        return self.policy.reward_weights

    @reward_weights.setter
    def reward_weights(self, weights: Sequence[float]) -> None:
        checked = checked_numbers("reward_weights", weights)
        check_count("reward_weights", checked, len(self.policy.reward_weights), "reward")
        self._reward_weights = self.policy.reward_weights = checked
        self._on_objective_changed()

    def _on_objective_changed(self) -> None:
        """The limit, the reward's weights or the networks have been replaced."""

    @refusing_early_exit()
    def evaluate(self, episodes: int | None = None, **options: Any) -> Report:
        """Run the present policy on `eval_env`. `options` are those of `lit_saferl.evaluate`'s episodes."""
        return self._evaluator.evaluate(self, episodes, {"policy": mixed(self.policy, self._mixture), **options})

    @classmethod
    def from_preset(cls, env: Any, **overrides: Any) -> Self:
        """As the command line makes it: with any preset for this task, and then `overrides`, over the defaults."""
        preset = find_preset(cls, env, overrides.get("env_kwargs"))
        return cls(env=env, **merged(preset.arguments if preset else {}, overrides))

    def to_config(self) -> dict[str, Any]:
        """Every setting, as data that JSON can hold: the `model` section of a config file."""
        return to_config(type(self), *self.saved_arguments())

    @classmethod
    def from_config(cls, config: Mapping[str, Any], **overrides: Any) -> Self:
        """An untrained algorithm from what `to_config` gave, with `overrides` merged in key by key."""
        kind, arguments = from_config(cls, config)
        return kind(**merged(arguments, overrides))

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str],
        map_location: str | torch.device = "cpu",
        allow_imports: bool | None = None,
        **overrides: Any,
    ) -> Self:
        """The saved algorithm on the device `map_location`, with `overrides` for any constructor arguments.

        To continue its run, also pass the path to `Trainer.fit`, which restores the optimiser.
        `allow_imports` is as in `lit_saferl.load`.
        """
        algorithm = load_algorithm(cls, checkpoint_path, overrides, allow_imports)
        if algorithm._mixture:
            warnings.warn(
                f"{checkpoint_path} holds a mixture, which evaluate and test run. The algorithm's own policy is the "
                f"single one of step {algorithm.steps:,}. To deploy the mixture, use lit_saferl.load.",
                stacklevel=2,
            )
        return algorithm.to(map_location)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        # After `ddp_spawn` the trained weights come back to a process that has not made the networks yet.
        self.setup("policy")
        result = super().load_state_dict(state_dict, strict, assign)
        self._on_objective_changed()
        return result

    # Lightning's hooks.

    @refusing_early_exit()
    def setup(self, stage: str) -> None:
        if stage == "fit":
            self._join_trainer()
            self._adapter = self.source.open(self.num_envs, default_envs=self._env_count(), workers=self.workers)
            self._build(self._adapter)
            for remark in filter(None, (self._adapter.unread_mask(), self._adapter.unlimited_costs())):
                warnings.warn(remark, stacklevel=1)
            if self.trainer.precision == "64-true":
                self.double()  # Lightning would cast only after loading a checkpoint, and so round its weights.
            if self.eval_source is not self.source:
                with self.eval_source.open() as adapter:
                    check_fit(self.policy, adapter)
        elif self._policy is None:
            with self.source.open() as adapter:
                self._build(adapter)

    def _join_trainer(self) -> None:
        super()._join_trainer()
        self.seed = distributed.gather(self.seed)[0]  # Unseeded processes each drew their own.

    def _build(self, adapter: Adapter) -> None:
        self.simulator_device = adapter.device
        adapter.observation_codec = ObservationCodec(adapter.observation_codec.space, self.observation_kinds)
        if self._policy is not None:
            return
        check_per_cost("cost_limit", self.cost_limit, adapter)
        check_count("reward_weights", self._reward_weights, adapter.num_rewards, "reward")
        if is_team(adapter.observation_codec) and not self._takes_teams:
            raise SettingError(f"{type(self).__name__} takes no team. The on-policy and off-policy algorithms do.")
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), one_thread():
            torch.default_generator.manual_seed(derive_seed(self.seed, "networks"))
            self._policy = self._make_policy(adapter)
        self._num_costs = adapter.num_costs
        self._policy.cost_limit, self._policy.max_episode_steps = self.cost_limit, adapter.max_episode_steps
        self._policy.risk, self._policy.team, self._policy.task = self.risk, self.source.team, self.task
        if isinstance(self._policy, TeamPolicy) and adapter.infos:
            self._policy.masked_agents = list(adapter.infos[0].get(MASKED, ()))
        self._policy.reward_weights = self._reward_weights or (1.0,) * adapter.num_rewards

    def _make_policy(self, adapter: Adapter) -> Policy:
        return self.build(adapter)

    def on_fit_start(self) -> None:
        if self._mixture:
            self._mixture = None
            warnings.warn(
                f"A mixture cannot be trained. The run goes on from its best single policy, of step {self.steps:,}.",
                stacklevel=1,
            )
        self.policy.task = self.task  # A checkpoint may have brought another.
        learned = sum(weights.nbytes for weights in self.parameters() if weights.requires_grad)
        # A gradient and Adam's two moments for each weight.
        check_room("Training the networks", 3 * learned, self.device, "their hidden sizes")
        self._chosen_devices = [name for name in ("acting_device", "replay_device") if getattr(self, name) is None]
        self.acting_device = self.acting_device or usual_acting_device(self.policy, self.device, self.simulator_device)
        self.replay_device = self.replay_device or usual_replay_device(self.replay_bytes(), self.device)
        if self._chooses_workers and not self.workers and self._adapter is not None:
            self._adapter, self._chosen_workers = with_chosen_workers(self, self._adapter)
        for logger in self.loggers:
            logger.log_hyperparams(self.saved_arguments()[0])
        if distributed.rank():  # `seed_everything` gives every process the same random numbers.
            seed_globals(derive_seed(self.seed, "process", distributed.rank(), self.steps))
        super().on_fit_start()

    def on_train_start(self) -> None:
        if self._adapter is not None:
            self._adapter.threads = self.simulator_threads

    def record(self, metrics: Mapping[str, Tensor | float]) -> None:
        """Add to this epoch's row. A tensor with several entries gets a column each: `name/0`, `name/1`.

        Where the limits have names, those take the place of the numbers in a metric of the costs.
        """
        self.metrics.update(columns(metrics, names_of(self.cost_limit)))

    def _finish_update(self) -> None:
        super()._finish_update()
        if self.cost_limit is not None:
            self.record({"Metrics/CostLimit": torch.tensor(self.cost_limit, dtype=torch.float64)})

    def test_dataloader(self) -> range:
        return range(1)

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self.report = final_report(self)
        # Lightning takes "step" as the loggers' axis.
        self.log_dict({**self.report.metrics(), "step": float(self.steps)}, batch_size=1, sync_dist=True)

    def teardown(self, stage: str) -> None:
        vars(self).update(dict.fromkeys(self._chosen_devices), _chosen_devices=[])  # The next fit may be elsewhere.
        self._evaluator.close()
        if self._adapter is not None:
            try:
                self.release_environment()
            finally:
                self._adapter.close()
                self._adapter = None

    def saved_arguments(self) -> tuple[dict[str, Any], list[str]]:
        """The constructor's arguments as builtins, as they now stand, and the names of those that cannot be."""
        arguments = with_class_paths(self._arguments, type(self))
        present = {
            "cost_limit": limits_to_plain(self.cost_limit),
            "reward_weights": self._reward_weights and list(self._reward_weights),
            "total_steps": self.total_steps,
            "seed": self.seed,
            "scenarios": list(self.scenarios) or None,
        }
        arguments.update({name: value for name, value in present.items() if name in arguments})
        return to_plain({name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in arguments.items()})

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        save_entry(self, checkpoint, lightning_compat.attached_trainer(self))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        load_entry(self, checkpoint)
        self._mixture = checkpoint[KEY]["policy"]["mixture"]
