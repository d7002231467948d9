"""Simulators in the style of Isaac Lab, with real torch tensors."""

import gymnasium
import numpy as np
import pytest
from helpers import make_agent, make_env, rollouts, train
from toys import box

import canter
from canter.core.stream import transitions

torch = pytest.importorskip("torch")


class Lab(gymnasium.Env):
    """Pays for naming a sign, times out after three steps, and writes every observation into the same tensors."""

    num_envs, device, max_episode_length, single_action_space = 8, "cpu", 3, box(1)

    def __init__(self, final_key=None):
        self.final_key = final_key
        self.obs = {"policy": torch.zeros(8, 1), "critic": torch.zeros(8, 1)}

    def reset(self, *, seed=None, options=None):
        self.generator = torch.Generator().manual_seed(seed or 0)
        self.obs["critic"].zero_()
        self.obs["policy"].normal_(generator=self.generator).sign_()
        return self.obs, {}

    def step(self, action):
        assert (type(action), action.shape, action.dtype) == (torch.Tensor, (8, 1), torch.float32)
        reward = (action.sign() == self.obs["policy"]).float()[:, 0]
        self.obs["policy"].normal_(generator=self.generator).sign_()
        time_out = self.obs["critic"].add_(1)[:, 0] == 3
        extras = {self.final_key: {name: part.clone() for name, part in self.obs.items()}} if self.final_key else {}
        self.obs["critic"][time_out] = 0
        return self.obs, reward, torch.zeros(8, dtype=torch.bool), time_out, extras


@pytest.mark.parametrize(("final_key", "bootstraps_from"), [("final_obs", 3), ("final_observation", 3), (None, 2)])
def test_time_outs_keep_the_best_last_observation_there_is(final_key, bootstraps_from, caplog):
    env = make_env(Lab(final_key))
    agent, state = make_agent("ppo", env)
    steps = rollouts(env, agent.policy(state), 6)[0].steps
    flow = transitions(steps)
    assert steps.obs["critic"][:, 0, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert flow.valid.all()
    assert not flow.terminal.any()
    assert set(steps.final_obs["critic"][1:][flow.replaced].ravel()) == {bootstraps_from}
    assert caplog.text.count("hides each episode's last observation") == (final_key is None)


def test_it_learns_and_the_policy_never_sees_the_critics_group():
    run = train(Lab("final_obs"), steps=3000)
    assert np.sign(run.policy.predict({"policy": np.float32([[-1], [1]])})[0]).tolist() == [[-1], [1]]
    assert canter.eval("run", env=Lab(), episodes=8)["mean_return"] == 3
