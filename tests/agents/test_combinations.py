"""Spaces, memory, masks and the privileged critic, together, on a task that needs each."""

import itertools

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import make_agent, make_env, rollouts, train
from toys import Counter, Guess, Strict, box

import canter
from canter import CanterError
from canter.agents.samples import read_rollout
from canter.core.stream import transitions
from canter.core.types import Clock

IMAGE = spaces.Box(0, 255, (12, 12, 1), np.uint8)
OBSERVATIONS = {
    "box": box(2),
    "choice": spaces.Discrete(3, start=-1),
    "nested": spaces.Dict(z=spaces.Tuple([IMAGE, spaces.MultiBinary(2)]), a=spaces.Discrete(2)),
}
ACTIONS = {
    "choice": spaces.Discrete(3, start=5),
    "choices": spaces.MultiDiscrete([3, 2], start=[5, 0]),
    "hybrid": spaces.Dict(push=box(1, limit=2), pick=spaces.Discrete(3, start=5)),
}


class Cue(gymnasium.Env):
    """Shows a sign, and pays 1 at the second step for naming it with every part of the action.

    With `delayed` the sign is gone by then. With `masked`, action 7 raises an error. With `privileged` the
    reward also has noise of ±3, which only the critic's observation foretells.
    """

    def __init__(self, observation, action, delayed, masked, privileged):
        self.kinds, self.delayed, self.masked, self.privileged = (observation, action), delayed, masked, privileged
        self.observation_space = spaces.Dict(
            {"cue": OBSERVATIONS[observation]} | ({"critic": box(1)} if privileged else {})
        )
        self.action_space = ACTIONS[action]

    def observe(self):
        sign, image = 0 if self.delayed and self.age else self.sign, np.zeros(IMAGE.shape, np.uint8)
        image[5 + 4 * sign : 8 + 4 * sign] = 255
        cue = {
            "box": np.float32([sign, 1]),
            "choice": sign,
            "nested": {"z": (image, np.int8([1, 0])), "a": self.age % 2},
        }[self.kinds[0]]
        mask = np.array([1, 1, 0, 1, 1][: 5 if self.kinds[1] == "choices" else 3], bool)
        return {"cue": cue} | ({"critic": np.float32([self.noise])} if self.privileged else {}), {
            "action_mask": mask
        } if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.sign, self.noise = (
            0,
            self.np_random.choice([-1, 1]),
            self.privileged * self.np_random.choice([-3.0, 3.0]),
        )
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action)
        pick, rest = (
            (action["pick"], action["push"] > 0) if isinstance(action, dict) else np.split(np.ravel(action), [1])
        )
        assert not (self.masked and pick == 7)
        self.age += 1
        right = np.mean(np.hstack([pick - 5, rest]) == (self.sign > 0))
        obs, info = self.observe()
        return (
            obs,
            (right + self.noise) * (self.age == 2),
            self.age == 2,
            False,
            info | {"metrics": {"right": right * (self.age == 2)}},
        )


def success(policy, env, episodes=20):
    rights = []
    for seed in range(episodes):
        (obs, info), state = env.reset(seed=seed), None
        for _ in range(2):
            action, state = policy.predict({"cue": obs["cue"]}, state, action_masks=info.get("action_mask"))
            obs, *_, info = env.step(action)
        rights.append(info["metrics"]["right"])
    return np.mean(rights)


# Every combination of the three features. The spaces rotate through them, so that each meets each feature on and off.
MATRIX = [
    (list(OBSERVATIONS)[index % 3], list(ACTIONS)[(index + index // 3) % 3], *features)
    for index, features in enumerate(itertools.product(["none", "lstm", "gru"], [False, True], [False, True]))
]


@pytest.mark.parametrize(("observation", "action", "memory", "masked", "privileged"), MATRIX)
def test_the_matrix(observation, action, memory, masked, privileged):
    kwargs = {
        "observation": observation,
        "action": action,
        "delayed": memory != "none",
        "masked": masked,
        "privileged": privileged,
    }
    agent = {
        "memory": memory,
        "memory_size": 16,
        "memory_position": "before" if masked else "after",
        "minibatch_size": 96,
        "rollout": 12,
        "schedule": "linear",
        "max_grad_norm": 0.5,
        "entropy_coef": 0.02,
        "recompute_advantages": False,
    }
    run = train(Cue, steps=6000, agent=agent, num_envs=16, env_kwargs=kwargs)
    assert success(canter.load("run"), Cue(**kwargs)) == 1
    assert run.metrics[-1]["episode/right"] > 0.8
    assert not privileged or run.metrics[-1]["explained_variance"] > 0.9


def test_the_cue_cannot_be_followed_without_memory():
    kwargs = {"observation": "box", "action": "choice", "delayed": True, "masked": False, "privileged": False}
    assert success(train(Cue, steps=4000, env_kwargs=kwargs).policy, Cue(**kwargs), 60) < 0.7


@pytest.mark.parametrize("algo", ["sac", "dqn"])
def test_replay_methods_take_nested_images_and_masks(algo):
    kwargs = {
        "observation": "nested",
        "action": "choice",
        "delayed": False,
        "masked": True,
        "privileged": algo == "sac",
    }
    run = train(
        Cue, algo, 2000, {"random_shift": 1, "learning_rate": 2e-3, "updates_per_step": 0.25}, env_kwargs=kwargs
    )
    assert success(run.policy, Cue(**kwargs)) == 1
    obs = Cue(**kwargs).reset(seed=0)[0]
    with pytest.raises(CanterError, match="Pass action_masks="):
        run.policy.predict(obs)
    with pytest.raises(CanterError, match="allows no action"):
        run.policy.predict(obs, action_masks=[0, 0, 0])
    assert run.policy.predict(obs, action_masks=[0, 0, 1], deterministic=False)[0] == 7


def test_probe_i_keys_are_matched_by_name():
    policy = train(lambda: Strict(spaces.Dict([("z", box(2)), ("a", box(2))]), box(1, limit=1))).policy
    one, two = np.float32([1, 0]), np.float32([0, -1])
    assert (
        policy.predict({"z": one, "a": two})[0]
        == policy.predict({"a": two, "z": one})[0]
        != policy.predict({"a": one, "z": two})[0]
    )
    with pytest.raises(CanterError, match="no entry 'z'"):
        policy.predict({"a": one})


@pytest.mark.parametrize("vectorised", [False, True])
def test_probe_j_an_empty_mask_names_its_slot(vectorised):
    class Cornered(Counter):
        def action_masks(self):
            return [self.age != 2, False]

    with pytest.raises(CanterError, match="mask of slot 0 at step 2 allows no action"):
        train(SyncVectorEnv([Cornered] * 2) if vectorised else Cornered)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("memory", ["lstm", "gru"])
def test_probe_k_memory_starts_blank_in_each_episode(memory, mode):
    env = make_env(SyncVectorEnv([lambda: Counter(5, truncates=True, discrete=False)] * 4, autoreset_mode=mode))
    options = {
        "memory": memory,
        "memory_layers": 2,
        "feedback": True,
        "sequence_length": 4,
        "epochs": 1,
        "minibatch_size": 64,
    }
    agent, state = make_agent("ppo", env, normalize_observations=False, **options)
    model = eqx.tree_at(
        lambda model: model.actor.head.linear.weight,
        state.learner.training.model,
        replace_fn=lambda weight: 100 * weight,
    )
    state = eqx.tree_at(lambda state: state.learner.training.model, state, model)
    trajectory = rollouts(env, agent.policy(state), 16, count=2)[1]
    flow, start = transitions(trajectory.steps), trajectory.steps.first[1:, 0].argmax() + 1

    @jax.jit
    def read(trajectory):
        rollout = read_rollout(
            trajectory, jnp.zeros((16, 4, 1)), agent.policy(state), state.learner.normalizer, state.learner.critic_carry
        )
        outputs = model(rollout.inputs, rollout.start)
        values, estimate = agent.assess(model, outputs, rollout, state.learner.values, None)
        log_prob = jax.tree.map(lambda x: x[:-1], outputs.distribution).log_prob(trajectory.action)
        return log_prob, values, estimate.target

    log_prob, values, targets = read(trajectory)
    np.testing.assert_allclose(log_prob[flow.valid], trajectory.extras[flow.valid][:, 0], atol=1e-4)
    metrics = jax.jit(lambda: agent.learn(state, trajectory, Clock(0.0, 0.0), np.zeros(2, np.uint32)))()[1]
    assert metrics["kl"] < 1e-6  # so each chunk of 4 started from the right memory
    altered = jax.tree.map(np.copy, trajectory)
    altered.steps.obs["obs"][0] += 5
    new_log_prob, new_values, new_targets = read(altered)
    np.testing.assert_array_equal(
        [log_prob[start:], values[start:, :, 0]], [new_log_prob[start:], new_values[start:, :, 0]]
    )
    last = flow.ended[:, 0].argmax()
    assert (targets[last] != new_targets[last]).all()  # the time limit's bootstrap remembers the old episode


class Bandit(gymnasium.Env):
    """Shows nothing. One of two arms pays for ten pulls, and only the last action and reward tell which."""

    observation_space, action_space = box(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.arm, self.age = self.np_random.integers(2), 0
        return np.float32([0]), {}

    def step(self, action):
        self.age += 1
        return np.float32([0]), float(action == self.arm), self.age == 10, False, {}


def test_feeding_back_the_last_action_and_reward():
    run = train(Bandit, steps=8000, agent={"feedback": True, "gamma": 0.5}, evaluation={"episodes": 20})
    assert run.metrics[-1]["eval_return"] >= 9
    action, state = run.policy.predict([0.0])
    assert [run.policy.predict([0.0], state, reward=reward)[0] for reward in (1, 0)] == [action, 1 - action]
    with pytest.raises(CanterError, match="reward="):
        run.policy.predict([0.0], state)


def test_a_value_head_for_each_reward():
    class TwoRewards(Guess):
        reward_space = box(2)

        def step(self, action):
            obs, reward, *rest = super().step(action)
            return obs, np.array([reward, -2.0]), *rest

    run = train(TwoRewards, steps=3000, agent={"gamma": 0, "normalize_rewards": False}, evaluation={"episodes": 4})
    assert run.metrics[-1]["eval_return"] == 4 - 8
    assert run.metrics[-1]["value_loss"] < 0.05


class Own(eqx.Module):
    """Its auxiliary loss pulls `extra` to 3."""

    mlp: eqx.nn.MLP
    extra: jax.Array

    def __init__(self, shape, *, key):
        self.mlp, self.extra = eqx.nn.MLP(shape[0], 8, 8, 1, key=key), jnp.zeros(())

    def __call__(self, obs):
        return self.mlp(obs), jnp.square(self.extra - 3)


@pytest.mark.parametrize("algo", ["ppo", "sac", "dqn"])
def test_your_own_network_with_an_auxiliary_loss(algo):
    constant = {"schedule": "constant"} if algo == "ppo" else {"final_learning_rate": None}
    run = train(
        Guess, algo, 4000, {"gamma": 0.5, "learning_rate": 0.01} | constant, network=Own, evaluation={"episodes": 4}
    )
    assert run.metrics[-1]["eval_return"] == 4
    with pytest.raises(CanterError, match="pass it again: --network"):
        canter.load("run")
    module = canter.load("run", network=Own).module
    assert (module.network if algo == "dqn" else module.actor.trunk).encoder.weights.extra == pytest.approx(3, abs=0.2)


def test_pixels_that_were_already_scaled_are_refused():
    policy = train(lambda: Strict(spaces.Box(0, 255, (4, 4), np.uint8), spaces.Discrete(2))).policy
    assert policy.predict(np.full((4, 4), 200.0))[0] == policy.predict(np.full((4, 4), 200, np.uint8))[0]
    with pytest.raises(CanterError, match=r"must hold uint8 values as the env gives them, not 0\.5"):
        policy.predict(np.full((4, 4), 0.5))
