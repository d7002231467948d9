"""One learner for each group of agents whose spaces differ from the others'."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.agents.base import Agent, Metrics
from canter.agents.on_policy import OnPolicy
from canter.core.agent import Decision, Learner, Mode, Policy, State
from canter.core.errors import CanterError
from canter.core.spaces import ActionCodec, Group, Spec
from canter.core.types import Array, Clock, Percept, Trajectory


def _rows(spec: Spec, group: Group, slots: int) -> Any:
    """Which slots are the group's."""
    return (np.arange(0, slots, spec.width)[:, None] + group.members).ravel()


def _action_columns(spec: Spec) -> list[Any]:
    """Where each group's flat action lies within the team's, which has all continuous parts first."""
    codecs = [group.spec.codec for group in spec.groups]
    sizes = [codec.continuous for codec in codecs] + [len(codec.counts) for codec in codecs]
    parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    return [np.concatenate(parts[index :: len(codecs)]) for index in range(len(codecs))]


def _own_carry(policy: Policy, carry: Array | None, rows: Any) -> Array | None:
    blank = policy.initial_carry(1)
    return None if blank is None or carry is None else carry[rows, : blank.shape[1]]


class TeamPolicy(Policy):
    """A slot's row holds every group's observations and actions, of which only its own group's count."""

    policies: dict[str, Policy]

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(group.qualified(name) for group in self.spec.groups for name in self.policies[group.name].inputs)

    @property
    def codec(self) -> ActionCodec:
        return ActionCodec(self.spec.action, *next(iter(self.policies.values())).codec.options)

    def for_group(self, group: Group) -> Policy:
        return self.policies[group.name]

    def initial_carry(self, batch: int) -> Array | None:
        carries = [carry for policy in self.policies.values() if (carry := policy.initial_carry(batch)) is not None]
        return max(carries, key=np.size, default=None)

    def __call__(self, carry: Array | None, percept: Percept, key: Array, mode: Mode) -> Decision:
        slots, extras = len(percept.first), None
        action = jnp.zeros((slots, self.spec.codec.size))
        for index, (group, columns) in enumerate(zip(self.spec.groups, _action_columns(self.spec), strict=True)):
            policy, rows = self.policies[group.name], _rows(self.spec, group, slots)
            own = jax.tree.map(lambda x, rows=rows: x[rows], percept._replace(obs=group.own(percept.obs)))
            decision = policy(_own_carry(policy, carry, rows), own, jax.random.fold_in(key, index), mode)
            action = action.at[rows[:, None], columns].set(decision.action)
            extras = jnp.zeros((slots, decision.extras.shape[1])) if extras is None else extras
            extras = extras.at[rows].set(decision.extras)
            if decision.carry is not None:
                carry = jnp.asarray(carry).at[rows, : decision.carry.shape[1]].set(decision.carry)
        return Decision(carry, action, extras)


class Teams(Learner):
    """Every group learns apart, with the same settings."""

    agent: Agent
    spec: Spec = eqx.field(static=True)

    @property
    def horizon(self) -> int:
        return self.agent.horizon

    @property
    def inherited(self) -> tuple[str, ...]:
        return tuple(f"{group.name}/{path}" for group in self.spec.groups for path in self.agent.inherited)

    def init(self, spec: Spec, slots: int, rng: np.random.Generator) -> State:
        sizes = {group: len(_rows(spec, group, slots)) for group in spec.groups}
        return State({group.name: self.agent.init(group.spec, size, rng).learner for group, size in sizes.items()})

    def init_policy(self, spec: Spec, rng: np.random.Generator) -> TeamPolicy:
        return TeamPolicy(spec, {group.name: self.agent.init_policy(group.spec, rng) for group in spec.groups})

    def fine_tune(self, learner: dict[str, Any], std: float | None) -> dict[str, Any]:
        return {name: self.agent.fine_tune(own, std) for name, own in learner.items()}

    def policy(self, state: State) -> TeamPolicy:
        return TeamPolicy(self.spec, {name: self.agent.policy(State(own)) for name, own in state.learner.items()})

    def learn(self, state: State, trajectory: Trajectory, clock: Clock, key: Array) -> tuple[State, Metrics]:
        learners, (steps, action, extras, carry) = {}, trajectory
        metrics: Metrics = {}
        for index, (group, columns) in enumerate(zip(self.spec.groups, _action_columns(self.spec), strict=True)):
            own, rows = State(state.learner[group.name]), _rows(self.spec, group, steps.first.shape[1])
            parts = steps._replace(obs=group.own(steps.obs)), action[..., columns], extras
            seen = jax.tree.map(lambda x, rows=rows: x[:, rows], Trajectory(*parts, None))
            seen = seen._replace(carry=_own_carry(self.agent.policy(own), carry, rows))
            own, diagnostics = self.agent.learn(own, seen, clock, jax.random.fold_in(key, index))
            learners[group.name] = own.learner
            metrics |= {f"{group.name}/{name}": value for name, value in diagnostics.items()}
        return State(learners), metrics


def resolve(agent: Agent, spec: Spec, num_envs: int) -> Agent:
    """`agent` with every open choice made, so that it suits each group."""
    if spec.groups and not isinstance(agent, OnPolicy):
        raise CanterError(
            f"This env's agents have different spaces, in the groups {', '.join(g.name for g in spec.groups)}, and "
            "only the policy-gradient methods train a policy for each. Use --algo ppo."
        )
    for group in sorted(spec.groups or [spec.group_of(0)], key=lambda group: len(group.members)):
        agent = agent.resolve(group.spec, num_envs * len(group.members))
    return agent


def learner_for(agent: Agent, spec: Spec) -> Agent | Teams:
    return Teams(agent, spec) if spec.groups else agent
