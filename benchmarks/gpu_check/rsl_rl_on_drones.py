"""rsl_rl's PPO on the drones, with no limit, and with the rollout and networks that the library chooses for them."""

from typing import Any

from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict
from torch import Tensor

from benchmarks.gpu_check.drones import Drones
from benchmarks.gpu_check.on_drones import drone_arguments
from benchmarks.gpu_check.sizes import Sizes
from benchmarks.gpu_check.timing import rsl_rl_rate


class DronesVecEnv:
    def __init__(self, drones: Drones) -> None:
        self.drones, self.num_envs, self.device = drones, drones.num_envs, drones.state.device
        self.num_actions, self.max_episode_length = 4, drones.max_episode_steps
        self.cfg: dict[str, Any] = {}
        drones.reset()

    @property
    def episode_length_buf(self) -> Tensor:
        return self.drones.clock

    @episode_length_buf.setter
    def episode_length_buf(self, steps: Tensor) -> None:
        self.drones.clock.copy_(steps)

    def get_observations(self) -> TensorDict:
        return TensorDict(state=self.drones.state.clone(), batch_size=self.num_envs)

    def step(self, actions: Tensor) -> Any:
        _, reward, crashed, timed_out, _ = self.drones.step(actions)
        return self.get_observations(), reward, crashed | timed_out, {"time_outs": timed_out}


def rate(sizes: Sizes) -> dict[str, float]:
    critic = {"class_name": "MLPModel", "hidden_dims": [128, 128], "activation": "relu", "obs_normalization": True}
    config = {
        "actor": critic | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 0.5}},
        "critic": critic,
        "algorithm": {"class_name": "PPO", "entropy_coef": 0.002},
        "obs_groups": {"actor": ["state"], "critic": ["state"]},
        "num_steps_per_env": 24,
    }
    env = DronesVecEnv(Drones(**drone_arguments(sizes)))
    return rsl_rl_rate(OnPolicyRunner(env, config, log_dir=None, device=sizes.device), sizes)
