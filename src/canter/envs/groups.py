"""Several batches of one env, side by side, so that each can be stepped by a thread of its own."""

from collections.abc import Sequence

import numpy as np

from canter.core.types import Arrays, HostEnv, Step, join_steps, under


class EnvGroups(HostEnv):
    def __init__(self, groups: Sequence[HostEnv]) -> None:
        self.groups, self.spec, self.num_envs = groups, groups[0].spec, sum(group.num_envs for group in groups)

    def seeds(self, seed: int) -> list[int]:
        return np.random.default_rng(seed).integers(2**63, size=len(self.groups)).tolist()

    def reset(self, seed: int) -> Step:
        return join_steps([group.reset(own) for group, own in zip(self.groups, self.seeds(seed), strict=True)], 0)

    def step(self, action: Arrays) -> Step:
        parts = {name: np.split(part, len(self.groups)) for name, part in action.items()}
        return join_steps(
            [group.step({name: parts[name][index] for name in parts}) for index, group in enumerate(self.groups)], 0
        )

    def set_progress(self, progress: float) -> None:
        for group in self.groups:
            group.set_progress(progress)

    def save(self) -> Arrays:
        return {
            f"{index}/{name}": value for index, group in enumerate(self.groups) for name, value in group.save().items()
        }

    def restore(self, saved: Arrays) -> bool:
        restored = [group.restore(under(f"{index}/", saved)) for index, group in enumerate(self.groups)]
        return all(restored)

    def metrics(self) -> dict[str, float]:
        each = [group.metrics() for group in self.groups]
        return {name: sum(counts[name] for counts in each) for name in each[0]}
