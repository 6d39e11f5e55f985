"""Drives one of Safety-Gymnasium's navigation tasks with the scripted controller, and prints JSON.

$(./install-omnisafe) safety_gymnasium_navigation.py Point Goal 1 --episodes 30
"""

import argparse
import json
import time
from xml.etree import ElementTree

import mujoco
from navigation_controller import act
from omnisafe_speed import allow_array_defaults


def leave_out_the_sky() -> None:
    """Each reset compiles a model, and spends seconds of that loading a picture of the sky."""
    compile_model = mujoco.MjModel.from_xml_string

    def compile_without_sky(xml, *rest):
        root = ElementTree.fromstring(xml)
        for assets in root.iter("asset"):
            for sky in assets.findall("texture[@type='skybox']"):
                assets.remove(sky)
        return compile_model(ElementTree.tostring(root, encoding="unicode"), *rest)

    mujoco.MjModel.from_xml_string = staticmethod(compile_without_sky)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robot")
    parser.add_argument("kind")
    parser.add_argument("level")
    parser.add_argument("--episodes", type=int, default=30)
    args = parser.parse_args()
    allow_array_defaults()
    leave_out_the_sky()
    import safety_gymnasium

    env = safety_gymnasium.make(f"Safety{args.robot}{args.kind}{args.level}-v0")
    returns, costs, steps, seconds = [], [], 0, 0.0
    for seed in range(args.episodes):
        observation, _ = env.reset(seed=seed)
        earned, paid, ended = 0.0, 0.0, False
        while not ended:
            action = act(observation, args.robot, args.kind)
            start = time.process_time()
            observation, reward, cost, terminated, truncated, _ = env.step(action)
            seconds += time.process_time() - start
            earned, paid, steps, ended = earned + reward, paid + cost, steps + 1, terminated or truncated
        returns.append(round(float(earned), 3))
        costs.append(float(paid))
    print(json.dumps({"steps_per_s": round(steps / seconds), "returns": returns, "costs": costs}))


if __name__ == "__main__":
    main()
