"""Times Stable-Baselines3's SAC, with its defaults, on one thread, and prints one line of JSON.

    $(./install-stable-baselines3) stable_baselines3_speed.py

Start-up and warm-up are left out, and it neither evaluates nor logs.
"""

import json
import time

import torch
from stable_baselines3 import SAC

WARMUP, STEPS = 200, 1500

if __name__ == "__main__":
    torch.set_num_threads(1)
    model = SAC("MlpPolicy", "HalfCheetah-v5", device="cpu", seed=0).learn(WARMUP)
    start = time.perf_counter()
    model.learn(STEPS, reset_num_timesteps=False)
    print(json.dumps({"steps_per_s": round(STEPS / (time.perf_counter() - start), 1)}))
