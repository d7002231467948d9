"""The native tasks against Gymnasium's own."""

import gymnasium
import mujoco
import numpy as np
import pytest
from helpers import make_env
from scipy import stats

import canter
from canter.envs.lookup import find_env

TASKS = [
    name for name, spec in gymnasium.registry.items() if spec.version in (4, 5) and ".mujoco." in str(spec.entry_point)
]
KEYWORDS = [
    (
        "Ant-v4",
        {
            "use_contact_forces": True,
            "terminate_when_unhealthy": False,
            "exclude_current_positions_from_observation": False,
        },
    ),
    (
        "Ant-v5",
        {
            "include_cfrc_ext_in_observation": False,
            "main_body": 2,
            "forward_reward_weight": 3,
            "contact_force_range": (-2, 2),
        },
    ),
    ("HalfCheetah-v5", {"frame_skip": 2, "ctrl_cost_weight": 0.7, "max_episode_steps": 30}),
    ("Hopper-v4", {"healthy_angle_range": (-1, 1), "healthy_reward": 2.0, "healthy_state_range": (-3, 3)}),
    (
        "Humanoid-v5",
        {"include_cinert_in_observation": False, "contact_cost_range": (0.1, 0.2), "healthy_z_range": (0.2, 2)},
    ),
    ("HumanoidStandup-v5", {"uph_cost_weight": 2, "impact_cost_weight": 1e-5, "include_cvel_in_observation": False}),
    ("Pusher-v5", {"reward_near_weight": 2, "reward_dist_weight": 3}),
    ("Walker2d-v5", {"xml_file": "walker2d.xml", "terminate_when_unhealthy": False}),
]

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")


def test_all_eleven_tasks_are_native_in_both_versions():
    assert [find_env(name, {}, None).sim for name in TASKS] == ["mujoco"] * 22


@pytest.fixture
def original(monkeypatch):
    def make(name, **kwargs):
        with monkeypatch.context() as patch:
            patch.setattr(mujoco, "__version__", "2")  # Gymnasium declines to build Pusher-v4 on newer versions
            return gymnasium.make(name, **kwargs)

    return make


@pytest.mark.parametrize(("name", "kwargs"), [(name, {}) for name in TASKS] + KEYWORDS)
def test_a_thousand_steps_match_to_1e_9(original, name, kwargs):
    ours, theirs, rng = (
        make_env(name, 2, **kwargs),
        [original(name, **kwargs) for _ in range(2)],
        np.random.default_rng(0),
    )
    space, step = theirs[0].action_space, ours.reset(0)
    assert (ours.spec.action.leaves[0].low, ours.spec.action.leaves[0].high) == (tuple(space.low), tuple(space.high))
    actions, errors = None, []
    for _ in range(1001):
        for slot, env in enumerate(theirs):
            if step.first[slot]:
                env.reset(seed=0)
                mujoco.mj_resetData(env.unwrapped.model, env.unwrapped.data)
                env.unwrapped.set_state(ours.sim.qpos[slot], ours.sim.qvel[slot])
                expected = env.unwrapped._get_obs(), 0.0, False, False
            else:
                expected = env.step(actions[slot])[:4]
            assert step.obs["obs"][slot].shape == expected[0].shape
            assert (step.terminated[slot], step.truncated[slot]) == expected[2:]
            errors.append(max(np.abs(step.obs["obs"][slot] - expected[0]).max(), abs(step.reward[slot] - expected[1])))
        actions = rng.uniform(space.low, space.high, (2, *space.shape)).astype(np.float32)
        step = ours.step({"obs": actions})
    assert np.max(errors) <= 1e-9


@pytest.mark.parametrize("name", TASKS)
def test_resets_have_the_same_distribution(original, name):
    ours, theirs = make_env(name, 500), original(name).unwrapped
    ours.reset(0)
    theirs.reset(seed=0)
    expected = np.array([theirs.reset() and theirs.state_vector() for _ in range(500)])
    assert stats.ks_2samp(np.hstack([ours.sim.qpos, ours.sim.qvel]), expected).pvalue.min() > 1e-5


def test_a_trained_policy_scores_the_same_in_plain_gymnasium():
    run = canter.train("Reacher-v5", steps=60_000, out="run", quiet=True, evaluation={"episodes": 0})
    native, env, returns = canter.eval("run", episodes=200), gymnasium.make("Reacher-v5"), np.zeros(200)
    for episode in range(200):
        obs, _ = env.reset(seed=episode)
        for _ in range(50):
            obs, reward, *_ = env.step(run.policy.predict(obs)[0])
            returns[episode] += reward
    assert returns.mean() > -10  # random actions give -43, and none at all -12
    assert native["mean_return"] == pytest.approx(returns.mean(), abs=4 * returns.std() * np.sqrt(2 / 200))


def test_a_task_turns_the_profiler_off_and_the_user_can_turn_it_back_on():
    def time_in_a_step():
        mujoco.mj_step(model, data := mujoco.MjData(model))
        return data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration

    model = make_env("Hopper-v5", 1).task.model
    assert time_in_a_step() == 0
    mujoco.set_mjcb_time(None)
    assert time_in_a_step() > 0
