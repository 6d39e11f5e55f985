"""The sizes that a run takes from its total_steps, where the user gives none."""

import math

ROLLOUTS = 250
"""About how many rollouts a run should have: the policy and the multiplier each move once a rollout."""
SMALLEST_ROLLOUT, LARGEST_ROLLOUT = 256, 16384
STEPS_EACH = 128
"""How far each environment should get in a rollout, so that advantages rest more on rewards than on the critic."""
FEWEST_ENVS = 4
ROLLOUT_WITH_MANY_ACTIONS, FEWEST_STEPS_EACH = 4096, 32


def rollout_size(decisions: float) -> int:
    """A power of two that cuts so many `decisions` into about `ROLLOUTS` rollouts, or fewer if they would be tiny."""
    size = max(decisions / ROLLOUTS, 1.8 * math.sqrt(decisions))
    return min(max(2 ** round(math.log2(size)), SMALLEST_ROLLOUT), LARGEST_ROLLOUT)


def environment_count(rollout_size: int) -> int:
    return max(min(rollout_size, LARGEST_ROLLOUT) // STEPS_EACH, FEWEST_ENVS)


def shortened(decisions: int, envs: int) -> int:
    """Each environment's decisions in a rollout, for a policy with many actions.

    An update's KL is shared among the actions, so such a policy needs more updates rather than larger ones.
    """
    return min(decisions, max(math.ceil(ROLLOUT_WITH_MANY_ACTIONS / envs), FEWEST_STEPS_EACH))


def lengthened(decisions: int, most: int, episode: float, late: float) -> int:
    """Each environment's decisions in a rollout, where the share `late` of a reward or cost comes on an episode's
    last step. Only a rollout that holds that step can credit it to earlier ones.
    """
    return min(max(decisions, math.ceil(1.5 * late**2 * episode)), most)
