"""Every default that follows the task, as pure functions of a `TaskProfile`. The user's own settings always win."""

import math
from typing import NamedTuple

from lit_saferl.envs.source import GPU_ENVS
from lit_saferl.experience.advantages import Advantages
from lit_saferl.experience.episodes import Payments
from lit_saferl.experience.replay import USUAL_BATCH, USUAL_RATIO, Replay, Sampling
from lit_saferl.nets.exploration import FEW_ACTIONS, Exploration
from lit_saferl.nets.mlp import Network
from lit_saferl.updates.off_policy.learner import Learning

MANY_ENVS = 256
"""From so many environments on, a few steps of each fill a rollout, and sizes follow their number."""


class TaskProfile(NamedTuple):
    """What a run knows of its task, and of its own progress, before a rollout."""

    decisions: float = 1.0
    """That this process makes in the whole run."""
    envs: int = 1
    action_repeat: int = 1
    actions: int = 1
    """How many are continuous."""
    horizon: float = 0.0
    """The time limit in raw steps, or else the longest episode so far. It and the next two are 0 while unknown."""
    episode_length: float = 0.0
    """The recent episodes' mean, in raw steps."""
    steps_to_change: float = 0.0
    """How many decisions the observation takes to change."""
    payments: Payments = Payments()
    erratic_cost: bool = False
    """Whether each cost's standard deviation over episodes is at least half its mean."""
    risk: bool = False
    multiplier: float = 0.0
    """The largest one."""
    limit_lifted: bool = False
    """Whether nearly all the first episodes broke a limit, which then had a grace period."""
    sparse_reward: bool = False
    """Whether the first steps all earned the same, and the limit may still wait for the reward."""
    found_reward: bool = False
    """Whether such a reward has since been found."""
    corrects: bool = False
    """Whether the policy is a correction to a baseline's continuous actions."""
    noise_share: float = 1.0
    """How much of the usual exploration the limits allow, in a run with a baseline."""
    letting_go: bool = False
    """Whether such a reward has proved to cost too much, so that the policy must learn to do without it."""
    progress: float = 0.0

    @property
    def episode_decisions(self) -> float:
        return (self.episode_length or self.horizon or math.inf) / self.action_repeat


ENVS_THAT_NARROW = 128


def steps_for_margin(total_steps: int, envs: int) -> int:
    """Those that count as evidence when the margin is narrowed. More environments measure a cost more exactly, but no
    sooner: an update's effect still takes an episode to show, and the cost swings about its target meanwhile.
    """
    return total_steps * min(envs, ENVS_THAT_NARROW) // envs


# On-policy: sizes.

ROLLOUTS = 250
"""About how many rollouts a run should have: the policy and the multiplier each move once a rollout."""
SMALLEST_ROLLOUT, LARGEST_ROLLOUT = 256, 16384
STEPS_EACH = 128
"""How far each environment should get in a rollout, so that advantages rest more on rewards than on the critic."""
FEWEST_ENVS = 4
ROLLOUT_WITH_MANY_ACTIONS, FEWEST_STEPS_EACH = 4096, 32
FEWEST_ROLLOUTS, STEPS_OF_MANY = 100, (8, 24)
"""With many environments, each takes the most steps in that range which leave the run so many rollouts."""
WIDE_NETWORK_ENVS, MANY_ACTIONS = 1024, 8


def rollout_size(decisions: float) -> int:
    """A power of two that cuts so many `decisions` into about `ROLLOUTS` rollouts, or fewer if they would be tiny."""
    size = max(decisions / ROLLOUTS, 1.8 * math.sqrt(decisions))
    return min(max(2 ** round(math.log2(size)), SMALLEST_ROLLOUT), LARGEST_ROLLOUT)


def on_policy_envs(rollout_size: int) -> int:
    return max(min(rollout_size, LARGEST_ROLLOUT) // STEPS_EACH, FEWEST_ENVS)


def warp_envs(decisions: float, rollout_size: int | None) -> int:
    """A power of two. A GPU steps thousands about as soon as one, so there are as many as leave the run `ROLLOUTS`."""
    envs = (rollout_size or decisions / ROLLOUTS) / STEPS_OF_MANY[1]
    return 1 << int(math.log2(_clipped(envs, FEWEST_ENVS, GPU_ENVS)))


def rollout_length(task: TaskProfile, size: int) -> int:
    """Each environment's decisions in a rollout of about `size`."""
    usual = math.ceil(size / task.envs)
    # Only a rollout that holds an episode's last step can credit what is paid there to earlier steps.
    late = max(task.payments.late_reward, task.payments.late_cost)
    needed = math.ceil(1.5 * late**2 * task.episode_decisions) if task.episode_length else 0
    if task.envs >= MANY_ENVS:
        usual = max(usual, int(_clipped(task.decisions / task.envs / FEWEST_ROLLOUTS, *STEPS_OF_MANY)))
        return usual * int(_clipped(math.ceil(needed / usual), 1, 4))  # Few lengths, since each needs its own graph.
    least = usual
    if task.actions > FEW_ACTIONS:  # They share an update's KL, and so need more updates rather than larger ones.
        least = min(usual, max(math.ceil(ROLLOUT_WITH_MANY_ACTIONS / task.envs), FEWEST_STEPS_EACH))
    return int(_clipped(needed, least, 4 * usual))


def minibatches(batch_size: int | None, rows: int, hold: int, envs: int) -> int:
    """How many to cut a rollout's `rows` into. A row is the `hold` decisions that share a draw of noise."""
    usual = _clipped(rows // 4, 64, math.inf if envs >= MANY_ENVS else 1024)
    return max(round(rows / (math.ceil(batch_size / hold) if batch_size else usual)), 1)


def hidden_layers(envs: int, actions: int, looks_up: bool = False) -> tuple[int, ...] | None:
    """A thousand environments give the samples to fit larger networks. None lets each network widen with its inputs.

    One that `looks_up` a Discrete observation need not, since each state has its own weights in the first layer.
    """
    if envs < WIDE_NETWORK_ENVS:
        return (64, 64) if looks_up else None
    return (512, 256, 128) if actions >= MANY_ACTIONS else (128, 128)


# On-policy: exploration and advantages.

LONGEST_HOLD, HOLDS_PER_EPISODE = 16, 25
"""A draw of noise lasts at most the first number of decisions, and an episode has at least the second of draws."""
STUCK_ON_POLICY = 10
"""A multiplier above this shows that the cost is stuck in a local minimum."""
ADVANTAGE_HORIZONS = 100, 333
"""The range of 1/(1 − γ), in raw steps, for what is paid as the episode goes."""
LETTING_GO_HORIZON = 10
"""The same, once a sparse reward has proved to cost too much."""
SHORTEST_TRACE = 20
"""1/(1 − λ), in raw steps, where noise is new at every step."""


def initial_std(settings: Exploration, actions: int) -> float:
    return settings.initial_std or max(actions**-0.3, 0.5)


def actor_pace(settings: Network, task: TaskProfile) -> float:
    """On its learning rate. At the full rate, a correction wanders off faster than a weak signal can lead it.

    A thousand environments give gradients with little noise, but many actions use up an update's KL even so.
    """
    if task.corrects:
        return 0.25
    return 3.0 if settings.lr is None and task.envs >= WIDE_NETWORK_ENVS and task.actions < MANY_ACTIONS else 1.0


def entropy_bonus(settings: Exploration, task: TaskProfile, discrete: bool) -> float:
    """A discrete policy that has become certain has no gradient left, and would not follow its multiplier."""
    lasting, early = (0.02, 0.08) if discrete else (0.0, 0.01 * _signal_share(task) ** 2)
    if discrete and task.sparse_reward and task.found_reward:  # On a long way to a goal, one slip can undo it all.
        lasting, early = 0.003, 0.06
    if settings.entropy_bonus is not None:
        lasting, early = settings.entropy_bonus, 0.0
    if settings.early_entropy_bonus is not None:
        early = settings.early_entropy_bonus
    return lasting + early * task.noise_share * max(1 - task.progress / 0.7, 0)


def on_policy_hold(settings: Exploration, task: TaskProfile) -> int:
    """For how many decisions to keep each draw of noise, which would otherwise average out before it moved a slow task.

    Holds are twice as long at first. They double again while the cost is stuck, but only in the first half of the run,
    since held noise has a cost of its own. The short rollouts of many environments have no room for them.
    """
    if settings.noise_repeat or task.envs >= MANY_ENVS:
        return settings.noise_repeat or 1
    stuck = task.actions > 0 and task.multiplier > STUCK_ON_POLICY and task.progress < 0.5
    early = 1 + max(1 - task.progress / 0.3, 0)
    wanted = 0.5 * early * task.steps_to_change * (2 if stuck else 1) * _signal_share(task)
    longest = min(task.episode_decisions / HOLDS_PER_EPISODE * (3 if stuck else 1), LONGEST_HOLD)
    return max(round(min(wanted, longest)), 1)


def advantages(settings: Advantages, task: TaskProfile, hold: int) -> Advantages:
    """With a value for each discount and λ that has none."""
    episode, steps, paid = task.horizon or 1, hold * task.action_repeat, task.payments
    # Where a fall forfeits all the reward in sight, a far-sighted policy learns to stand still.
    ahead = ADVANTAGE_HORIZONS[0] if paid.survival else _clipped(episode / 3, *ADVANTAGE_HORIZONS)
    trace = SHORTEST_TRACE * math.sqrt(steps)
    # The luck of later steps would swamp a correction's small effect, or a step's part in a bad episode.
    if task.risk or task.corrects:
        trace = min(trace, max(episode / 10, 2 * steps))
    if task.sparse_reward:  # A discount would make a distant reward seem not worth its cost.
        ahead = max(ahead, 2 * episode)
    if task.sparse_reward and task.found_reward:  # The critics now know the way better than one episode's luck does.
        trace = min(trace, max(episode / 30, 2 * steps))
    if task.letting_go:  # Reaching the reward ends the cost too. To a short horizon, putting the cost off is better.
        ahead = LETTING_GO_HORIZON
    chosen: dict[str, float] = {}
    for prefix, late in ("", paid.late_reward), ("cost_", paid.late_cost):
        chosen[f"{prefix}gamma"] = 1 - 1 / (ahead + 2 * late * episode)
        chosen[f"{prefix}lam"] = 1 - 1 / (trace + 2 * late**2 * episode)
    return settings.updated({name: value for name, value in chosen.items() if getattr(settings, name) is None})


def _signal_share(task: TaskProfile) -> float:
    """Of the advantage's signal that each action has, beside a policy with few."""
    return FEW_ACTIONS / max(task.actions, FEW_ACTIONS)


# From replay.

REPLAY_ROLLOUT, FEWEST_REPLAY_STEPS = 256, 4
"""The decisions in a rollout, and the fewest of each environment where there are many."""
USUAL_UPDATES = 40_000
"""How many updates a run has before it makes do with fewer for each decision."""
MOST_N_STEP, DECISIONS_FOR_A_STEP = 20, 40_000
"""`n_step` is at most the first, and the run has at least the second for each of its steps."""
N_STEP_OF_MANY = 3
LONG_RETURN = 16
"""An `n_step` of this or more marks a very slow task. What helps there derails a quicker one."""
SHORT_RETURN = 2
"""A default `n_step` of at most this becomes 1, which the next action's noise cannot bias."""
MOST_RECENCY = 5.0
"""`replay.recency` is the number of steps by which `n_step` exceeds `SHORT_RETURN`, up to this."""
POLYAK, LEAST_POLYAK_IN_A_SEARCH = (0.005, 0.1), 0.05
ENVS_FOR_A_BATCH, MOST_BATCHES, MOST_UPDATES_A_STEP = 32, 32, 64
"""A minibatch may grow by its usual size for each so many environments, up to so many times."""
SHORTEST_HORIZON, USUAL_HORIZON, LONGEST_HORIZON = 33, 100, 200
"""Of a critic: 1/(1 − γ), in raw steps."""
LATE = 0.1
"""A reward of which more than this share comes on an episode's last step is paid at the end."""
SHARP_FROM = 20_000
"""With fewer updates, a sharp critic's gradients stay rough."""
CRITIC_RATES, LONG_RUN = (1e-3, 3e-3), 300_000
"""The critics' rate is the first in a run of so many decisions or more, and rises toward the second in shorter ones."""
EARLY_CEILING = 0.8


def off_policy_envs(decisions: float) -> int:
    """A power of two. A long run can have few updates for each step, and acting then takes much of its time."""
    return min(1 << max(int(math.log2(decisions / 60_000)), 0), 16)


def replay_rollout_length(envs: int) -> int:
    return FEWEST_REPLAY_STEPS if envs >= MANY_ENVS else math.ceil(REPLAY_ROLLOUT / envs)


def replay_size(settings: Replay, envs: int) -> int:
    return settings.size or max(1_000_000, 1000 * envs, settings.batch_size or 0)


def warmup_steps(settings: Replay, total_steps: int, envs: int) -> int:
    return min(total_steps // 20, max(10_000, 32 * envs)) if settings.warmup_steps is None else settings.warmup_steps


def critic_init(settings: Replay, decisions: float) -> str:
    return "orthogonal_sharp" if decisions * (settings.update_ratio or USUAL_RATIO) >= SHARP_FROM else "orthogonal"


def critic_rate(decisions: float, continuous: bool) -> float:
    """A continuous actor follows its critics' slopes, which take longer to fit than their values."""
    slowest, fastest = CRITIC_RATES
    return _clipped(slowest * LONG_RUN / decisions, slowest, fastest) if continuous else slowest


def sampling(settings: Replay, task: TaskProfile) -> Sampling:
    """One action hardly moves a slow system, so its effect on a one-step target is lost in the critic's error. But
    longer returns value the policies that collected them. So they improve only as fast as the replay fills with better
    ones, which takes a long run. Drawing the newer steps more often keeps them close to the present policy's.
    Short returns have no need of that, and their critics would forget the actions that the policy has left behind.

    Many environments get fewer and larger updates for each decision.
    """
    episode, many = task.horizon / task.action_repeat, task.envs >= MANY_ENVS
    longest = min(episode / 10, task.decisions / DECISIONS_FOR_A_STEP, N_STEP_OF_MANY if many else MOST_N_STEP)
    wanted = int(min(2 * task.steps_to_change, longest))
    n_step = wanted if wanted > SHORT_RETURN else 1
    thinning = max(min(n_step, settings.n_step or n_step), batches := task.envs / ENVS_FOR_A_BATCH)
    ratio = _clipped(USUAL_UPDATES / task.decisions, USUAL_RATIO / thinning, USUAL_RATIO)
    ratio = settings.update_ratio or min(ratio, MOST_UPDATES_A_STEP / task.envs)
    batch = USUAL_BATCH << int(math.log2(_clipped(min(USUAL_RATIO / ratio, batches), 1, MOST_BATCHES)))
    n_step = settings.n_step or n_step
    recency = _clipped(n_step - SHORT_RETURN, 0, MOST_RECENCY) if settings.recency is None else settings.recency
    return Sampling(settings.batch_size or batch, ratio, n_step, recency)


def off_policy_hold(settings: Replay, n_step: int) -> int:
    """A long return shows more of its first action's effect if the later ones share its noise."""
    return 1 if settings.n_step else max(n_step // (2 if n_step >= LONG_RETURN else 4), 1)


def discounts(settings: Learning, task: TaskProfile) -> tuple[float, float]:
    """Of reward and of cost. The cost critic's error grows with its horizon, and a multiplier turns that error into
    lost return, so it looks only as far ahead as the observation tells.
    """
    paid, reward, cost = task.payments, float(USUAL_HORIZON), float(USUAL_HORIZON)
    if paid.terminal_bonus or paid.late_reward > LATE:
        reward = _clipped(task.horizon / 3, USUAL_HORIZON, LONGEST_HORIZON)
    # Under `risk`, a step's cost counts only once the episode has spent enough, which can be much later.
    if task.horizon > USUAL_HORIZON and not task.risk:
        visible = 5 * task.steps_to_change * task.action_repeat or USUAL_HORIZON
        # A cost that comes with doing the task at all would be put off, and not saved, if its horizon were shorter.
        shortest = USUAL_HORIZON if task.limit_lifted else SHORTEST_HORIZON
        cost = _clipped(visible, shortest, USUAL_HORIZON) + 2 * paid.late_cost * task.horizon
    return 1 - 1 / reward if settings.gamma is None else settings.gamma, settings.cost_gamma or 1 - 1 / cost


def polyak(settings: Learning, episode_decisions: float, searching: bool = False) -> float:
    """Value must travel back over more steps in a long episode, and all the way from a reward that is searched for."""
    return settings.polyak or _clipped(max(episode_decisions / 10_000, searching * LEAST_POLYAK_IN_A_SEARCH), *POLYAK)


def early_ceiling(task: TaskProfile, n_step: int) -> float | None:
    """The multiplier's cap early in a run on a slow task, whose erratic cost got no grace period.

    A policy that is pressed hard at once stops meeting that cost, before the critic has learned where it is.
    """
    return EARLY_CEILING if n_step > 1 and task.erratic_cost else None


def _clipped(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
