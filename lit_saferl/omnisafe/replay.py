"""The actor and critics that learn from a replay, in the off-policy files and in those of LOOP and SafeLOOP."""

from lit_saferl.omnisafe.common import actor_type, network, rescale, switched
from lit_saferl.omnisafe.translation import Translation, tidy


def learner(t: Translation, rule: str, costs: bool) -> None:
    """`rule` names the part that holds the update's settings: ddpg, td3 or sac."""
    actor_type(t, "gaussian_sac" if rule == "sac" else "mlp")
    network(t, "model_cfgs.actor", "actor")
    network(t, "model_cfgs.critic", "critic")
    switched(t, "algo_cfgs.use_critic_norm", "algo_cfgs.critic_norm_coeff", "critic.weight_decay", off=0)
    t.model.update({"learning.standardize": False, "learning.stiffness": 0, "learning.final_noise_share": 1})
    t.model.update({"learning.freeze_normalizer": 1, "replay.n_step": 1, "replay.estimate_steps": 0})
    t.model.update({"learning.floor_cost": False, "replay.recency": 0})
    rescale(t, "learning", "reward")
    if costs:
        rescale(t, "learning", "cost")
    else:
        t.drop(f"{t.algorithm} has no cost critic", "algo_cfgs.cost_normalize")

    delay = t.get("algo_cfgs.policy_delay", 1 if rule == "ddpg" else 2)
    if rule != "ddpg":
        t.model[f"{rule}.policy_delay"] = delay
    elif delay > 1:
        t.note("algo_cfgs.policy_delay", "it slows only the targets, since DDPG's actor steps at every update")
    if (polyak := t.get("algo_cfgs.polyak")) is not None:
        t.model["learning.polyak"] = tidy(1 - (1 - polyak) ** (1 / delay))
        if delay > 1:
            t.note("algo_cfgs.polyak", f"learning.polyak is for one update, and {delay} of them compound to this")
