"""Tiny PettingZoo games whose right answers are known."""

import numpy as np
import pettingzoo
from gymnasium import spaces
from toys import box


class Team(pettingzoo.ParallelEnv):
    metadata = {"name": "toy"}  # noqa: RUF012
    render_mode = None

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]


class Shifts(Team):
    """`early` is there for steps 0 to 1, `always` for 0 to 3, `late` for 2 to 3, and `never` is not.

    Each is shown a sign on arriving, and earns 1 on its last step for naming it. Action 2 is illegal.
    """

    possible_agents = ("early", "never", "always", "late")
    shifts = {"early": (0, 2), "always": (0, 4), "late": (2, 4)}  # noqa: RUF012
    observation_spaces, action_spaces = (
        dict.fromkeys(possible_agents, box(1)),
        dict.fromkeys(possible_agents, spaces.Discrete(3)),
    )

    def __init__(self, fault=None):
        self.fault = fault

    def state(self):
        return np.float32([self.age])

    def show(self, agents):
        obs = {agent: np.float32([self.signs[agent] * (self.shifts[agent][0] == self.age)]) for agent in agents}
        return obs, {agent: {"action_mask": np.array([1, 1, 0])} for agent in agents}

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.age, self.agents, self.signs = (
            0,
            ["early", "always"],
            dict(zip(self.shifts, self.rng.choice([-1, 1], 3), strict=True)),
        )
        return self.show(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents
        assert 2 not in actions.values()
        self.age += 1
        self.agents = [agent for agent, (start, end) in self.shifts.items() if start <= self.age < end]
        obs, infos = self.show([*actions, *self.agents])
        ended = {agent: agent not in self.agents for agent in obs}
        rewards = {agent: float(ended[agent] and actions[agent] == (self.signs[agent] > 0)) for agent in obs}
        if self.fault and self.age == 3:
            self.fault(self, obs, rewards, ended, infos)
        return obs, rewards, ended, dict.fromkeys(obs, False), infos


class Relay(Team):
    """The speaker sees a sign and says a word. The listener hears it, and both earn 1 if it then pushes that way."""

    possible_agents = ("speaker", "listener")
    observation_spaces = {"speaker": box(1), "listener": spaces.Discrete(3, start=1)}  # noqa: RUF012
    action_spaces = {"speaker": spaces.Discrete(2, start=2), "listener": box(1, limit=3)}  # noqa: RUF012

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.sign, self.agents, self.spoken = self.rng.choice([-1, 1]), list(self.possible_agents), False
        return {"speaker": np.float32([self.sign]), "listener": 1}, {}

    def step(self, actions):
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        over, self.spoken = self.spoken, True
        reward = float(over and actions["listener"][0] * self.sign > 0)
        self.agents = [] if over else self.agents
        obs = {"speaker": np.float32([0]), "listener": actions["speaker"]}
        return obs, *(dict.fromkeys(obs, value) for value in (reward, over, False, {}))


class Dice(Team):
    """Both name a number at once, and the higher wins."""

    possible_agents = ("a", "b")
    observation_spaces, action_spaces = dict.fromkeys("ab", box(1)), dict.fromkeys("ab", spaces.Discrete(3))

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return dict.fromkeys("ab", np.zeros(1, np.float32)), {"a": {}, "b": {}}

    def step(self, actions):
        lead, self.agents = np.sign(actions["a"] - actions["b"]), []
        obs, *rest = (dict.fromkeys("ab", value) for value in (np.zeros(1, np.float32), True, False, {}))
        return obs, {"a": lead, "b": -lead}, *rest


class Tolls(pettingzoo.AECEnv):
    """Four moves in turn. Move number n pays the mover n, and the other player 10 n. The first player wins."""

    metadata = {"name": "tolls"}  # noqa: RUF012
    possible_agents = ("x", "o")

    def observation_space(self, agent):
        return spaces.Dict(observation=box(1), action_mask=spaces.MultiBinary(4))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def observe(self, agent):
        return {"observation": np.float32([self.moves]), "action_mask": np.arange(4) == self.moves}

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = ["x", "o"], "x", 0
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations, self.infos = (
            dict.fromkeys(self.agents, value) for value in (0, 0, False, False, {})
        )

    def step(self, action):
        if self.moves == 4:
            return self._was_dead_step(action)
        assert action == self.moves
        mover, self.agent_selection = self.agent_selection, "ox"[self.moves % 2]
        self.moves += 1
        self.rewards, self._cumulative_rewards[mover] = {mover: self.moves, self.agent_selection: 10 * self.moves}, 0
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, self.moves == 4)
        return None
