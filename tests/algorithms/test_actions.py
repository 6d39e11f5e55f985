"""Every action space, through training, `predict`, export and datasets. `Noise` raises on a stray action."""

import gymnasium
import numpy as np
import pytest
import torch

import lit_saferl
from benchmarks.users_tasks.tasks import Workshop
from lit_saferl.errors import DatasetError, SettingError
from tests.algorithms.envs import ACTIONS, Noise
from tests.algorithms.runs import fit, make, make_offline

NEW = ["switches", "levels", "amounts", "mixed", "masked"]


@pytest.mark.parametrize("action", NEW)
@pytest.mark.parametrize("name", ["PPOLag", "CPO", "SACLag", "CCRR", "BCSafe"])
def test_it_trains_saves_and_predicts(name, action, tmp_path):
    env = {"action": action}
    if name in ("CCRR", "BCSafe"):
        lit_saferl.save_dataset(lit_saferl.collect("random", Noise, 10, env_kwargs=env), tmp_path / "log.npz")
        algorithm = make_offline(name, tmp_path / "log.npz", cost_limit=1e4)
    else:
        algorithm = make(name, Noise, env_kwargs=env)
    fit(algorithm, save=tmp_path / "run.ckpt")
    policy = lit_saferl.load(tmp_path / "run.ckpt")
    assert policy.masked == (action == "masked")
    assert policy.predict(*Noise(**env).reset(seed=0)) in ACTIONS[action]
    assert lit_saferl.evaluate(policy, Noise, 3, env_kwargs=env).episodes == 3


@pytest.mark.parametrize(
    ("name", "action", "suffix"),
    [
        ("PPOLag", "mixed", ".onnx"),
        ("SACLag", "mixed", ".pt2"),
        ("SACLag", "masked", ".pt2"),
        ("PPO", "amounts", ".pt2"),
    ],
)
def test_an_exported_file_acts_as_its_policy(name, action, suffix, tmp_path):
    env = {"observation": "large_discrete", "action": action}
    fit(algorithm := make(name, Noise, env_kwargs=env))
    lit_saferl.export(algorithm.policy, path := tmp_path / f"policy{suffix}")
    own, exported = (
        lit_saferl.evaluate(each, Noise, 4, env_kwargs=env, deterministic=True) for each in (algorithm.policy, path)
    )
    assert exported.returns == pytest.approx(own.returns, abs=1e-4)


def test_a_function_and_a_vector_environment_see_the_space_s_own_form():
    def controller(observation):
        return {"gear": 2, "pedals": ([0.25, 9], [1, 0])}

    vector = gymnasium.vector.SyncVectorEnv([lambda: Noise(action="mixed")] * 2)
    report = lit_saferl.evaluate(controller, gymnasium.vector.VectorWrapper(vector), 2)
    assert report.returns == pytest.approx(0.25 * report.lengths)
    with pytest.raises(SettingError, match="one finite action"):
        lit_saferl.evaluate(lambda observation: {"gear": 0, "pedals": ([0, 0], [1, 0])}, Noise(action="mixed"), 1)


@pytest.mark.parametrize("name", ["TD3Lag", "PETS", "BCQLag"])
def test_the_others_name_those_that_take_discrete_actions(name):
    offline = name == "BCQLag"
    algorithm = (
        make_offline(name, lit_saferl.collect("random", "Courier-v0", 2)) if offline else make(name, "Courier-v0")
    )
    with pytest.raises(SettingError, match="BCSafe, CRR, CCRR" if offline else "SAC, SACLag, SACPID"):
        algorithm.setup("policy")


def test_discrete_sac_resumes_exactly(tmp_path):
    fit(whole := make("SACLag", "Courier-v0", total_steps=160))
    fit(make("SACLag", "Courier-v0", total_steps=160), max_epochs=3, save=tmp_path / "part.ckpt")
    fit(resumed := make("SACLag", "Courier-v0", total_steps=160), resume=tmp_path / "part.ckpt")
    assert all(map(torch.equal, whole.parameters(), resumed.parameters()))


def test_a_replay_keeps_the_mask_of_a_truncated_episode_s_last_observation():
    fit(algorithm := make("SAC", Workshop, rollout={"size": 48, "stagger": False}))
    rows = algorithm.replay_training.buffer.fields["next_observation"][:96]
    clock, job, mask = rows.split([1, 3, 4], 1)
    assert (clock == 10).sum() == 8
    assert (mask[:, :3] <= job).all()


LOG = {"obs": np.zeros((4, 1)), "reward": np.ones(4), "cost": np.zeros(4), "done": [0, 1, 0, 1]}


def test_whole_number_actions_with_no_space_name_the_ambiguity():
    with pytest.warns(UserWarning, match=r"discrete choices or continuous amounts.*action_choices, as \[3\]"):
        lit_saferl.read_dataset({**LOG, "action": [0, 2, 1, 2]})
    stated = lit_saferl.read_dataset({**LOG, "action": [0, 2, 1, 2]}, {"action_choices": [4]})
    assert stated.action_space == gymnasium.spaces.Discrete(4)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"action": [0, 1, 3, 1]}, "is 3 in row 2, but must be a whole number from 0 to 2"),
        ({"action": [0, 1, 0.5, 1]}, "is 0.5 in row 2"),
        ({"action": [0, 1, 2, 1], "action_masks": [[1, 1, 0]] * 4}, "in row 2 is one that its action_masks forbids"),
        ({"action": [0, 1, 2, 1], "action_masks": [[1, 1]] * 4}, "has 2 flags a row"),
    ],
)
def test_logged_choices_must_fit(fields, message):
    with pytest.raises(DatasetError, match=message):
        lit_saferl.read_dataset({**LOG, **fields}, {"action_choices": [3]})


def test_a_csv_log_of_states_choices_and_masks(tmp_path):
    (path := tmp_path / "log.csv").write_text(
        "state,action,action_mask_0,action_mask_1,reward,cost,done\n2,1,FALSE,TRUE,1,0,0\n0,0,1,1,1,0,1\n"
    )
    data = lit_saferl.read_dataset(path, {"action_choices": [2]}, observation_space=gymnasium.spaces.Discrete(3))
    assert data.observation.tolist() == [[0, 0, 1], [1, 0, 0]]
    assert (data.action.tolist(), data.action_masks.tolist()) == ([[1], [0]], [[False, True], [True, True]])


@pytest.mark.parametrize("batched", [True, False])
def test_composite_actions_are_read_as_a_list_or_in_batched_form(batched):
    one = {"gear": 3, "pedals": ([0.5, 1], [0, 1])}
    action = {"gear": [3] * 4, "pedals": ([[0.5, 1]] * 4, [[0, 1]] * 4)} if batched else [one] * 4
    data = lit_saferl.read_dataset({**LOG, "action": action}, action_space=ACTIONS["mixed"])
    assert data.action.tolist() == [[3, 0.5, 1, 0, 1]] * 4


@pytest.mark.parametrize("task", ["Cruise-v0", "Courier-v0"])
def test_minari_s_own_collector_records_a_built_in_task(task, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, costs = minari.DataCollector(gymnasium.make(f"lit_saferl/{task}", max_episode_steps=9), record_infos=True), []
    env.action_space.seed(0)
    for seed in range(2):
        env.reset(seed=seed)
        costs += [env.step(env.action_space.sample())[-1]["cost"] for _ in range(9)]
    env.create_dataset("tests/task-v0")
    data = lit_saferl.read_dataset("tests/task-v0")
    assert (data.cost.ravel().tolist(), data.action_space) == (pytest.approx(costs), env.action_space)
