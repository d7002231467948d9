"""Small tasks that need memory, vision or patience."""

import time
from typing import Any

import gymnasium
import numpy as np


def blind_cartpole() -> gymnasium.Env[Any, Any]:
    """CartPole with positions but no velocities."""
    space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    return gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda obs: obs[::2], space)


class Catch(gymnasium.Env[Any, Any]):
    """A paddle must meet a falling ball, seen as 24 x 24 pixels.

    A catch pays 1, a miss -1, and random play about -0.75.
    """

    observation_space = gymnasium.spaces.Box(0, 255, (24, 24, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def draw(self) -> Any:
        cells = np.zeros((8, 8, 1), np.uint8)
        cells[7, self.paddle], cells[self.height, self.ball] = 128, 255
        return cells.repeat(3, 0).repeat(3, 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.height, self.ball, self.paddle = 0, self.np_random.integers(8), self.np_random.integers(1, 7)
        return self.draw(), {}

    def step(self, action: Any) -> Any:
        self.height, self.paddle = self.height + 1, min(max(self.paddle + action, 0), 7)
        landed = self.height == 7
        return self.draw(), landed * (1.0 if self.paddle == self.ball else -1.0), landed, False, {}


class Remote(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Pendulum behind a link that takes a tenth of a millisecond or more to answer."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("Pendulum-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(1e-4)
        return self.env.step(action)
