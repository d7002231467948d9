"""Tiny envs whose right answers are known."""

import dataclasses
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from canter import JaxEnv, MujocoTask
from canter.core.types import HostEnv
from canter.envs.mujoco.env import MujocoEnv
from canter.envs.spaces import convert_space


def box(*shape, limit=np.inf):
    return spaces.Box(-limit, limit, shape, np.float32)


def action_space(discrete):
    return spaces.Discrete(2) if discrete else box(1, limit=1)


class Corridor(gymnasium.Env):
    """Reward 1 for three steps. With `terminates` the step is observed and is the end of the world."""

    def __init__(self, terminates=False, discrete=True):
        self.terminates = terminates
        self.observation_space, self.action_space = box(4), action_space(discrete)

    def observe(self):
        return np.eye(4, dtype=np.float32)[self.age if self.terminates else 0]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        self.age += 1
        return self.observe(), 1.0, self.terminates and self.age == 3, self.age == 3, {}


class Counter(gymnasium.Env):
    """Observes (episode, step), and pays the step's number."""

    def __init__(self, length=3, truncates=False, reuses_array=False, discrete=True):
        self.length, self.truncates, self.reuses_array = length, truncates, reuses_array
        self.observation_space, self.action_space = box(2), action_space(discrete)
        self.array, self.episode = np.zeros(2, np.float32), -1

    def observe(self):
        self.array[:] = self.episode, self.age
        return self.array if self.reuses_array else self.array.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.age = 0 if seed is not None else self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.age += 1
        ended = self.age == self.length
        return self.observe(), float(self.age), ended and not self.truncates, ended and self.truncates, {}


class Guess(gymnasium.Env):
    """Pays 1 for naming the sign of a number that is observed as `offset + spread * number`, beside a constant."""

    def __init__(self, discrete=True, offset=0.0, spread=1.0, length=4):
        self.offset, self.spread, self.length = offset, spread, length
        self.observation_space, self.action_space = box(2), action_space(discrete)

    def observe(self):
        self.sign = self.np_random.choice([-1, 1])
        return np.array([self.offset + self.spread * self.sign * self.np_random.uniform(0.5, 1.5), 7], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float((np.ravel(action)[0] > 0) == (self.sign > 0))
        self.age += 1
        return self.observe(), reward, self.age == self.length, False, {}


class Faulty(Guess):
    """Goes wrong in one way at its `at`-th step."""

    def __init__(self, fault=None, at=17, discrete=True):
        super().__init__(discrete, length=1000)
        self.fault, self.at = fault, at

    def step(self, action):
        obs, reward, *rest = super().step(action)
        if self.age == self.at:
            if self.fault == "raise":
                raise ZeroDivisionError("the sensor broke")
            if self.fault == "exit":
                os._exit(7)
            if self.fault == "hang":
                time.sleep(600)
            obs[1] = np.nan if self.fault == "observation" else obs[1]
            reward = np.inf if self.fault == "reward" else reward
        return obs, reward, *rest


class Strict(gymnasium.Env):
    """Takes any spaces, and fails on an action outside its own."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.age += 1
        return self.observation_space.sample(), self.np_random.normal(), False, self.age == 5, {}


class Slider(MujocoTask):
    """A mass on a rail that should reach a random goal. Its mass is random too, and it counts its own resets."""

    model_file = Path(__file__).with_name("slider.xml")
    max_episode_steps = 20
    frame_skip = 2

    def setup(self):
        self.goal, self.resets = np.zeros(self.sim.nsim), 0

    def reset(self, ids):
        self.resets += len(ids)
        self.goal[ids] = self.rng.uniform(-1, 1, len(ids))
        self.sim.expand("body_mass")[ids, 1] = self.model.body_mass[1] * self.rng.uniform(0.5, 2, len(ids))
        self.sim.set_const(ids)

    def act(self, action):
        self.sim.ctrl[:] = action - 0.1 * self.sim.xpos[:, 1, :1]  # reads an output of the last step

    def observe(self):
        return np.column_stack(
            [self.sim.qpos[:, 0] - self.goal, self.sim.qvel, np.full(self.sim.nsim, self.resets % 2)]
        )

    def reward(self, action):
        return {"distance": -np.abs(self.sim.qpos[:, 0] - self.goal), "effort": -0.01 * np.square(action[:, 0])}


class Switch(HostEnv):
    """`Slider` with a discrete action, and with all its state saved."""

    num_envs = 4

    def __init__(self):
        self.inner = MujocoEnv(Slider(), Slider.model_file, 4, 1)
        self.spec = dataclasses.replace(self.inner.spec, action=convert_space(spaces.Discrete(3, start=-1), True))
        self.save, self.restore = self.inner.save, self.inner.restore

    def reset(self, seed):
        return self.inner.reset(seed)

    def step(self, action):
        return self.inner.step({"obs": action["obs"][:, None].astype(np.float32)})


class Sign(JaxEnv):
    """`Guess` in JAX, with a time limit. It counts its steps in its state, and reports the count and the progress."""

    observation_space, max_episode_steps = box(2), 4

    def __init__(self, discrete=True, fault=None):
        self.action_space, self.fault = action_space(discrete), fault

    def show(self, key, count, progress):
        import jax

        number = jax.random.uniform(key, minval=-1, maxval=1)
        obs = jax.numpy.array([number + 0.5 * jax.numpy.sign(number), 7])
        return {"obs": obs, "count": count, "progress": progress}, obs

    def reset(self, key):
        return self.show(key, 0, 0.0)

    def with_progress(self, state, progress):
        return state | {"progress": progress}

    def step(self, state, action, key):
        reward = 1.0 * ((action.sum() > 0) == (state["obs"][0] > 0))
        if self.fault:
            reward /= state["obs"][0] < self.fault
        state, obs = self.show(key, state["count"] + 1, state["progress"])
        return state, obs, reward, False, False, {"count": state["count"], "progress": state["progress"] / 4}
