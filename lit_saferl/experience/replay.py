"""The replay buffer."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_saferl.config.settings import Settings, setting
from lit_saferl.constraints.conversion import Conversion
from lit_saferl.constraints.risk import TailRisk
from lit_saferl.envs.adapter import Adapter
from lit_saferl.errors import SettingError
from lit_saferl.experience.memory_limits import free_bytes, gibibytes
from lit_saferl.functional.batches import Experience, Rollout, Transitions, map_tensors
from lit_saferl.functional.bellman import extend, step_discount
from lit_saferl.functional.recency import drawn_ages
from lit_saferl.utils.transfers import to_device, widest

USUAL_RATIO = 0.25
"""The updates for each decision."""
USUAL_BATCH = 128


class Sampling(NamedTuple):
    """The settings of `Replay` that one block's samples are drawn by, each with a value."""

    batch_size: int
    update_ratio: float
    n_step: int
    recency: float = 0.0


@dataclass(frozen=True)
class Replay(Settings):
    """What is kept of the past, and how often it is learned from."""

    size: int | None = setting(None, least=1)
    """The decisions kept in each process: by default 1e6, or 1,000 for each environment if that is more. No more room
    is taken than the run can fill."""
    batch_size: int | None = setting(None, least=1)
    """Decisions in an update. By default 128, and up to 4,096 with many environments."""
    update_ratio: float | None = setting(None, above=0)
    """Updates for each decision. By default 0.25, and less with many environments, or in a long run whose
    observation changes slowly."""
    n_step: int | None = setting(None, least=1, most=1000)
    """The decisions whose rewards and costs a target sums before it bootstraps. By default it follows how slowly the
    observation changes, and is 1 or from 3 to 20. Exploration noise is then held for a quarter of it, or half from
    16 on."""
    warmup_steps: int | None = setting(None, least=0)
    """Steps of uniform actions before the first update; by default a twentieth of the run, up to 10,000 or
    32 for each environment."""
    constraint_every: int | None = setting(None, least=1)
    """The multiplier takes a step for every so many decisions of one environment. By default it waits until the
    estimate of cost is wholly new."""
    estimate_steps: int | None = setting(None, least=0)
    """Episode cost is estimated from at least this many of the newest steps; by default a 400th of the run. 0 uses one
    episode's length, and does not lower the multiplier's gain for the noise in so short an estimate."""
    recency: float | None = setting(None, least=0, most=100)
    """The newest step is e to this power times as likely to be drawn as the oldest, so 0 draws all alike. By default
    `n_step` − 2, from 0 to 5; for the planners, 0. At 5, half of the samples come from the newest seventh."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size is not None and (self.batch_size or USUAL_BATCH) > self.size:
            raise SettingError(
                f"replay.batch_size ({self.batch_size or USUAL_BATCH:,}) is larger than replay.size ({self.size:,}). "
                "Lower the one or raise the other."
            )


def layout(features: int, actions: int, signals: int) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
    """The shape and type of each field in a row."""
    return {
        "observation": ((features,), torch.float32),
        "action": ((actions,), torch.float32),
        "terms": ((signals,), torch.float32),
        "next_observation": ((features,), torch.float32),
        "terminated": ((), torch.bool),
        "length": ((), torch.int32),
        # The offset to the row of this episode's next step; 0 if it ended, or if that step is not stored yet.
        "onward": ((), torch.int32),
    }


class ReplayBuffer:
    """The latest decisions, raw, in a ring. The row of the n-th decision ever added is n modulo the capacity."""

    def __init__(self, capacity: int, features: int, actions: int, signals: int, device: torch.device) -> None:
        self.capacity, self.device = capacity, device
        self.fields = {
            name: torch.empty(capacity, *shape, dtype=dtype, device=device)
            for name, (shape, dtype) in layout(features, actions, signals).items()
        }
        self.added = self.held = 0
        self._unfinished = torch.zeros(0, dtype=torch.bool)

    def add(self, rollout: Rollout, continues: bool) -> None:
        """With `continues`, its episodes are those that the last rollout left unfinished."""
        envs = rollout.length.shape[1]
        going_on = ~(rollout.terminated | rollout.truncated)
        if continues and len(self._unfinished) == envs <= self.held:
            self.fields["onward"][self._rows(self.added - envs, self.added)] = envs * self._unfinished.to(
                self.device, torch.int32
            )
        self._unfinished = going_on[-1]
        onward = envs * going_on
        onward[-1].zero_()
        fields = {
            "observation": _joined(rollout.observation, rollout.scenario, rollout.inputs.mask, rollout.budget),
            "action": rollout.action,
            "terms": torch.cat([rollout.reward, rollout.cost], -1),
            "next_observation": _joined(
                rollout.final_observation, rollout.scenario, rollout.final_mask, rollout.final_budget
            ),
            "terminated": rollout.terminated,
            "length": rollout.length,
            "onward": onward,
        }
        self._write({name: values.flatten(0, 1) for name, values in fields.items()})

    def clear(self) -> None:
        self.added = self.held = 0

    def sample(
        self,
        updates: int,
        sampling: Sampling,
        gamma: Tensor,
        generator: torch.Generator,
        conversion: Conversion | None = None,
        risk: TailRisk | None = None,
    ) -> Transitions:
        """Draws with leading axes (updates, batch size). `gamma` is (rewards + costs,), for a raw step."""
        batch_size, device = sampling.batch_size, self.device
        uniform = torch.rand(updates * batch_size, generator=generator, dtype=widest(device), device=device)
        ages = drawn_ages(uniform, self.held, sampling.recency)
        rows, gamma = (self.added - 1 - ages) % self.capacity, to_device(gamma, self.fields["terms"])

        def take(name: str) -> Tensor:
            return self.fields[name].index_select(0, rows)

        def terms() -> Tensor:
            """Costs are converted and shaped as they are drawn, since limits and penalties move."""
            if conversion is None or (conversion.plain and risk is None):
                return take("terms")
            costs = len(conversion.limit)
            reward, cost = take("terms").tensor_split([-costs], 1)
            cost = conversion.steps(cost, take("length"))
            if risk is None:
                return torch.cat([reward, cost], 1)
            states = (
                self.fields[name][:, -costs - 1 :].index_select(0, rows) for name in ("observation", "next_observation")
            )
            return torch.cat(
                [reward, risk.shaped_cost(cost, next(states), next(states), take("terminated"), conversion)], 1
            )

        observation, action, sums = take("observation"), take("action"), terms()
        discount = step_discount(gamma, take("length"), take("terminated"))
        for _ in range(sampling.n_step - 1):
            onward = take("onward")
            rows = (rows + onward) % self.capacity
            decay = step_discount(gamma, take("length"), take("terminated"))
            sums, discount = extend(sums, discount, terms(), decay, onward > 0)
        drawn = Transitions(observation, action, sums, discount, take("next_observation"))
        return map_tensors(lambda values: values.view(updates, batch_size, values.shape[-1]), drawn)

    def rescale_actions(self, factors: Tensor) -> None:
        """Multiply each stored continuous action by its factor, (continuous,)."""
        if (factors != 1).any():
            actions = self.fields["action"][: min(self.added, self.capacity), : len(factors)]
            actions *= to_device(factors, actions)

    def experience(self, rewards: int, repeat: int) -> Experience:
        """A copy of every decision but those that a time limit cut short of their `repeat` steps."""
        number = torch.arange(self.added - self.held, self.added, device=self.device)
        rows = number % self.capacity
        whole = (self.fields["length"][rows] == repeat) | self.fields["terminated"][rows]
        taken = {name: values.index_select(0, rows[whole]) for name, values in self.fields.items()}
        reward, cost = taken["terms"].tensor_split([rewards], 1)
        before, after = taken["observation"], taken["next_observation"]
        return Experience(before, taken["action"], reward, cost, after, taken["terminated"], number[whole])

    def state_dict(self) -> dict[str, Any]:
        """On the CPU the rows are not copied, so save them before the next `add`."""
        start = (self.added - self.held) % self.capacity
        spans = slice(start, start + self.held), slice(0, max(start + self.held - self.capacity, 0))
        # A slice of a tensor would be saved with all the unused room behind it; one made from NumPy is not.
        pieces = [
            {name: torch.from_numpy(values[span].cpu().numpy()) for name, values in self.fields.items()}
            for span in spans
        ]
        return {"added": self.added, "unfinished": self._unfinished.cpu(), "pieces": pieces}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A buffer of another capacity takes the newest rows that fit."""
        self.added, self.held = state["added"] - sum(len(piece["length"]) for piece in state["pieces"]), 0
        self._unfinished = state["unfinished"]
        for piece in state["pieces"]:
            self._write(piece)

    def _rows(self, start: int, stop: int) -> Tensor:
        return torch.arange(start, stop, device=self.device) % self.capacity

    def _write(self, fields: dict[str, Tensor]) -> None:
        count = len(fields["length"])
        kept = min(count, self.capacity)
        self.added, self.held = self.added + count, min(self.held + count, self.capacity)
        rows = self._rows(self.added - kept, self.added)
        for name, stored in self.fields.items():
            stored.index_copy_(0, rows, fields[name][count - kept :].to(stored))


def _joined(observation: Tensor, *others: Tensor | None) -> Tensor:
    given = [each for each in others if each is not None]
    return torch.cat([observation, *given], -1) if given else observation


def joined_states(states: list[dict[str, Any]]) -> dict[str, Any]:
    """The state of one buffer that took in the rows of several in turn."""
    pieces = [piece for state in states for piece in state["pieces"]]
    return {**states[-1], "added": sum(state["added"] for state in states), "pieces": pieces}


def _sizes(adapter: Adapter, spending: bool) -> tuple[int, int, int]:
    features = adapter.observation_codec.size + adapter.masked * sum(adapter.action_codec.choices)
    features += spending * (adapter.num_costs + 1) + (adapter.scenarios.count if adapter.scenarios else 0)
    return features, adapter.action_codec.size, adapter.num_rewards + adapter.num_costs


def row_bytes(adapter: Adapter, spending: bool = False) -> int:
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout(*_sizes(adapter, spending)).values())


def allocate(
    sampling: Sampling, capacity: int, rollout_size: int, adapter: Adapter, device: torch.device, spending: bool = False
) -> ReplayBuffer:
    """A buffer, or an error if it and a block of samples cannot fit."""
    row = row_bytes(adapter, spending)
    # A block is held raw and normalised.
    updates = math.ceil(rollout_size * sampling.update_ratio)
    kept, block = capacity * row, 2 * updates * sampling.batch_size * row
    if kept + block > (free := free_bytes(device)):
        cure = (
            f"replay.size to under {(free - block) // row:,}" if block < free else "rollout.size or replay.batch_size"
        )
        raise SettingError(
            f"A replay of {capacity:,} decisions needs {gibibytes(kept)} and a block of its samples "
            f"{gibibytes(block)}, but {device} has {gibibytes(free)} free. Lower {cure}."
        )
    return ReplayBuffer(capacity, *_sizes(adapter, spending), device)
