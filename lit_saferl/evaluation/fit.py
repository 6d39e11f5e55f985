"""Whether a policy can act in an environment."""

from lit_saferl.envs.adapter import Adapter
from lit_saferl.policy import Policy


def check_fit(policy: Policy, adapter: Adapter) -> None:
    pass
