"""What a learner from replay takes from its task and its length, where the user gives no setting."""

import math

from lit_saferl.experience.replay import USUAL_RATIO, Replay, Sampling

USUAL_UPDATES = 40_000
"""How many updates a run has before a slow task makes do with fewer for each decision."""
MOST_N_STEP, DECISIONS_FOR_A_STEP = 20, 40_000
"""`n_step` is at most the first, and the run has at least the second for each of its steps."""
LONG_RETURN = 16
"""An `n_step` of this or more marks a very slow task. What helps there derails a quicker one, such as Pendulum."""
SHORTEST_HORIZON, USUAL_HORIZON, LONGEST_HORIZON = 33, 100, 200
"""Of a critic: 1/(1 − γ), in raw steps."""
DECISIONS_EACH, MOST_ENVS = 60_000, 16


def sampling(settings: Replay, steps_to_change: float, episode: float, decisions: float, stale: bool) -> Sampling:
    """For a run of so many `decisions`, in which an `episode` and an observation each last so many.

    One action hardly moves a slow system, so its effect on a one-step target is lost in the critic's error. But longer
    returns value the policies that collected them. So they improve only as fast as the replay fills with better ones,
    which takes a long run, and they mislead once it is `stale`.
    """
    n_step = max(int(min(2 * steps_to_change, episode / 10, decisions / DECISIONS_FOR_A_STEP, MOST_N_STEP)), 1)
    ratio = min(max(USUAL_UPDATES / decisions, USUAL_RATIO / min(n_step, settings.n_step or n_step)), USUAL_RATIO)
    return Sampling(settings.batch_size, settings.update_ratio or ratio, settings.n_step or (1 if stale else n_step))


def noise_hold(settings: Replay, n_step: int) -> int:
    """For how many decisions to keep each draw of noise, in a run that chose its own `n_step`.

    A long return then shows more of its first action's effect, beside the noise of all the later ones.
    """
    return 1 if settings.n_step else max(n_step // (2 if n_step >= LONG_RETURN else 4), 1)


def reward_discount(given: float | None, episode: float = 0, paid_at_end: bool = False) -> float:
    """Where an `episode` lasts so many raw steps."""
    horizon = min(max(episode / 3, USUAL_HORIZON), LONGEST_HORIZON) if paid_at_end else USUAL_HORIZON
    return 1 - 1 / horizon if given is None else given


def cost_discount(given: float | None, episode: float = 0, steps_to_change: float = 0, late: float = 0) -> float:
    """Where an `episode` and an observation last so many raw steps, and the share `late` of the cost comes last.

    The cost critic's error grows with its horizon, and a multiplier turns that error into lost return. A
    `steps_to_change` of 0 is unknown.
    """
    if given is not None or episode <= USUAL_HORIZON:
        return given or 1 - 1 / USUAL_HORIZON
    return 1 - 1 / (
        min(max(5 * steps_to_change or USUAL_HORIZON, SHORTEST_HORIZON), USUAL_HORIZON) + 2 * late * episode
    )


def environment_count(decisions: float) -> int:
    """A power of two. A long run can have few updates for each step, and acting then takes much of its time."""
    return min(1 << max(int(math.log2(decisions / DECISIONS_EACH)), 0), MOST_ENVS)
