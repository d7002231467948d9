"""The faults that other libraries shipped, tried on every algorithm in `helpers.SMALL`."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import (
    SMALL,
    TOYS,
    assert_same,
    case,
    command,
    latest,
    make_agent,
    make_env,
    rollouts,
    running,
    saved,
    status,
    stop_after,
    train,
    write_config,
)
from toys import Corridor, Counter, Faulty, Guess, Strict, box

import canter
from canter import CanterError
from canter.agents import ALGORITHMS
from canter.agents.actor_critic import Carries
from canter.agents.efficientzero import RETURN_SIZE, EfficientZero
from canter.agents.on_policy import OnPolicy
from canter.core.types import Clock
from canter.experiment.folder import read_metrics
from canter.nets.trunk import Inputs

DISCRETE_ONLY = {"dqn"}
every_algorithm = pytest.mark.parametrize("algo", [case(algo) for algo in SMALL])
every_continuous = pytest.mark.parametrize("algo", [case(algo) for algo in SMALL if algo not in DISCRETE_ONLY])
every_pair = pytest.mark.parametrize(
    ("algo", "discrete"),
    [case(algo, discrete) for algo in SMALL for discrete in (True, False) if discrete or algo not in DISCRETE_ONLY],
)


def test_every_algorithm_is_in_the_battery():
    assert set(SMALL) == set(ALGORITHMS)


def values(runner, obs):
    """What the critic expects from each of `obs`, in raw rewards."""
    learner = runner.state.learner
    obs, scale = learner.normalizer({"obs": obs}), learner.returns.size if runner.agent.normalize_rewards else 1
    if isinstance(runner.agent, OnPolicy):
        model = learner.training.model
        outputs = model(Inputs({"obs": obs["obs"][None]}, np.ones((1, len(obs["obs"])), bool)), Carries(None, None))
        return scale * learner.values.denormalize(model.critic.head(outputs.value_features))[0].max(-1)
    if isinstance(runner.agent, EfficientZero):
        model = learner.networks.model
        return scale * model.value(model.represent(obs)[0]) / RETURN_SIZE
    critics = getattr(learner.networks, "critics", None) or learner.networks.online
    return scale * critics(obs)[0].mean((0, 3)).max(-1)


@every_algorithm
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(("terminates", "expected"), [(False, [10]), (True, [2.71, 1.9, 1])])
def test_probe_a_time_limits_bootstrap_and_terminations_do_not(algo, mode, terminates, expected):
    env = make_env(SyncVectorEnv([functools.partial(Corridor, terminates)] * 4, autoreset_mode=mode))
    no_entropy_bonus = {"temperature": 1e-6, "learn_temperature": False} if algo == "sac" else {}
    with running(algo, env, gamma=0.9, **no_entropy_bonus) as runner:
        while runner.env_steps < 8000:
            runner.advance(runner.env_steps / 8000)
        np.testing.assert_allclose(values(runner, np.eye(4, dtype=np.float32)[: len(expected)]), expected, rtol=0.05)


@every_algorithm
def test_probes_b_and_f_nothing_in_a_filler_or_an_empty_slot_is_learned(algo):
    env = make_env(Counter, length=2)
    agent, state = make_agent(algo, env, **({"warmup_steps": 0} if "warmup_steps" in SMALL[algo] else {}))
    clean = rollouts(env, agent.policy(state), agent.horizon)[0]
    clean.steps.active[:, 3] = clean.steps.terminated[:, 3] = False
    dirty = jax.tree.map(np.copy, clean)
    filler = dirty.steps.terminated[:-1]
    dirty.action[filler], dirty.extras[filler], dirty.steps.reward[dirty.steps.first] = (
        1 - dirty.action[filler],
        np.nan,
        np.nan,
    )
    dirty.steps.obs["obs"][:, 3] = dirty.steps.reward[:, 3] = dirty.action[:, 3] = np.nan
    empty = dirty._replace(steps=dirty.steps._replace(active=np.zeros_like(dirty.steps.active)))

    learn = jax.jit(
        lambda trajectory: (
            agent.learn(state, trajectory, Clock(np.float32(0), np.float32(0)), np.zeros(2, np.uint32))[0].learner
        )
    )
    learned = learn(clean)
    assert_same(learned, learn(dirty))
    assert learned.normalizer.moments["obs"].count[0] == learned.returns.moments.count[0] == (~filler[:, :3]).sum()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(learn(empty)))


@every_pair
def test_probe_d_it_learns_at_an_offset_and_a_new_process_acts_the_same(algo, discrete):
    kwargs = {"discrete": discrete, "offset": 1000, "spread": 0.01}
    run = train(Guess, algo, 3000, {"gamma": 0.5}, env_kwargs=kwargs, evaluation={"episodes": 4, "every": 1000})
    obs = np.column_stack([1000 + np.linspace(-0.015, 0.015, 8), np.full(8, 7)])
    script = f"import canter, numpy; print(canter.load('run').predict(numpy.array({obs.tolist()}))[0].tolist())"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert run.metrics[-1]["eval_return"] >= 3.5  # guessing gives 2
    assert json.loads(printed) == run.policy.predict(obs)[0].tolist()
    assert saved("run", "policy")["normalizer/moments/obs/count"].tolist() == [run.metrics[-1]["env_steps"], 0]


@every_algorithm
@pytest.mark.parametrize(("field", "value"), [("reward", "inf"), ("observation", "nan")])
def test_probe_f_a_bad_number_is_named_and_reaches_no_checkpoint(algo, field, value):
    env = SyncVectorEnv([functools.partial(Faulty, field if slot == 3 else None) for slot in range(4)])
    with pytest.raises(CanterError, match=f"{field} {value} in slot 3 at step 17"):
        train(env, algo)
    assert status("run")["status"] == "failed"
    assert all(np.isfinite(array).all() for part in ("policy", "learner") for array in saved("run", part).values())


@every_algorithm
def test_probe_f_batches_of_one_row_stay_finite(algo):
    sizes = {"rollout": 1, "minibatch_size" if "minibatch_size" in SMALL[algo] else "batch_size": 1}
    train(Counter, algo, 100, sizes, num_envs=1)
    assert all(np.isfinite(array).all() for array in saved("run", "learner").values())


@every_continuous
def test_probe_f_weights_that_blow_up_are_never_saved(algo):
    with pytest.raises(CanterError, match=r"Lower agent\.learning_rate"):
        train(Guess, algo, 3000, {"optimizer": "sgd", "learning_rate": 1e30}, env_kwargs={"discrete": False})
    assert not list(Path("run/checkpoints").glob("step-*"))


@every_continuous
def test_probe_g_the_env_gets_only_members_of_its_space(algo):
    space = spaces.Box(np.array([[0, -3, 2], [0.1, -1, -1]]), np.array([[5, -1, 2], [0.3, 1, 1]]), dtype=np.float64)
    run = train(lambda: Strict(box(2), space), algo)
    actions, _ = run.policy.predict(np.random.default_rng(0).normal(0, 1e6, (50, 2)), deterministic=False)
    assert all(map(space.contains, actions))
    assert np.ptp(actions, axis=0)[0, 0] > 1


@every_continuous
@pytest.mark.parametrize("limit", [np.inf, np.finfo(np.float32).max])
def test_probe_g_unbounded_actions_train_or_are_refused(algo, limit):
    def attempt():
        return train(lambda: Strict(box(2), box(1, limit=limit)), algo)

    if algo in ("sac", "efficientzero"):
        with pytest.raises(CanterError, match=r"unbounded .* Give the action Box the range"):
            attempt()
    else:
        assert abs(attempt().policy.predict(np.zeros(2))[0]) < 10


class Echo(gymnasium.Env):
    """Pays for repeating the observation, which counts from -1."""

    observation_space = action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(-1, 2)
        return self.shown, {}

    def step(self, action):
        assert action in self.action_space
        return self.shown, float(action == self.shown), True, False, {}


@every_algorithm
def test_probe_h_choices_need_not_start_at_zero(algo):
    policy = train(Echo, algo, 1500).policy
    assert policy.predict(np.array([-1, 0, 1]))[0].tolist() == [-1, 0, 1]
    with pytest.raises(CanterError, match="holds 2, which is outside its space"):
        policy.predict(2)


@every_algorithm
def test_probe_h_a_single_choice(algo):
    only = spaces.Discrete(1, start=2)
    assert (
        train(
            lambda: Strict(spaces.Tuple([only, spaces.MultiDiscrete([2, 3], start=[-5, 5])]), only), algo
        ).policy.predict((2, [-4, 7]))[0]
        == 2
    )


@every_algorithm
def test_probe_m_nothing_grows_or_recompiles_on_an_env_that_never_ends(algo):
    tiny = {"capacity": 48} if "capacity" in SMALL[algo] else {}
    with running(algo, make_env(Counter, length=-1), **tiny) as runner:
        sizes = []
        for _ in range(2):
            for _ in range(150):
                runner.advance(runner.iteration / 300)
            programs = runner._learn._cache_size(), runner.collector.actor._act._cache_size()
            sizes.append((len(jax.live_arrays()), programs, sum(array.nbytes for array in runner.save().values())))
        assert sizes[1][0] <= sizes[0][0]
        assert sizes[1][1:] == sizes[0][1:]
        assert programs[0] == 1


@every_algorithm
def test_probe_n_equal_seeds_agree_across_processes_and_evaluation_changes_nothing(algo):
    write_config("config.yaml", f"{TOYS}:Guess", algo, steps=600, evaluation={"every": 100})
    assert command("train", "config.yaml", "--out", "apart").returncode == 0
    for out, seed in (("here", 0), ("other", 1)):
        canter.train("config.yaml", out=out, seed=seed, quiet=True, evaluation={"episodes": 0})
    assert_same(saved("apart", "learner"), saved("here", "learner"))
    starts = [set(saved(out, "runner")["row/obs/obs"][:, 0]) for out in ("here", "other")]
    assert len(starts[0] | starts[1]) == 8


@every_algorithm
def test_probe_e_a_resumed_run_ends_bit_for_bit_like_an_undisturbed_one(algo):
    env = f"{TOYS}:{'Switch' if algo in DISCRETE_ONLY else 'Slider'}"
    moving = (
        {"schedule": "linear"}
        if "minibatch_size" in SMALL[algo]
        else {"final_learning_rate": 1e-4, "capacity": 400, "prioritized": True, "recency": 0}
    )
    whole = train(env, algo, 1300, moving, out="whole")
    with pytest.raises(KeyboardInterrupt):
        train(env, algo, 1300, moving, callbacks=stop_after(600))
    assert status("run") == {"status": "interrupted", "reason": "SIGINT"}
    resumed = command("resume", "run", "--env", env, "--set", "threads=1")
    assert (resumed.returncode, resumed.stderr) == (0, "")
    for part in ("learner", "policy", "runner"):
        ours, theirs = (
            {name: array for name, array in saved(out, part).items() if "seconds" not in name}
            for out in ("run", "whole")
        )
        assert_same(ours, theirs)
    untimed = [
        [{name: value for name, value in row.items() if "second" not in name and "time/" not in name} for row in rows]
        for rows in (whole.metrics, read_metrics(Path("run")))
    ]
    assert untimed[0] == untimed[1]


@every_algorithm
def test_fine_tuning_takes_weights_and_normalisers_but_no_optimiser(algo):
    train(Guess, algo, 600, {"network": {"hidden": [9]}}, out="parent")
    frozen = {"learning_rate": 1e-30, "normalize_rewards": True, "rollout": 2} | (
        {"schedule": "constant"} if "minibatch_size" in SMALL[algo] else {}
    )
    canter.train(
        Guess, init_from="parent", steps=8, num_envs=4, agent=frozen, out="run", quiet=True, evaluation={"episodes": 0}
    )
    parent, child = saved("parent", "learner"), saved("run", "learner")
    weights = [name for name in parent if name.endswith("weight") and "optimizers" not in name]
    assert weights
    assert_same([child[name] for name in weights], [parent[name] for name in weights])
    assert child["normalizer/moments/obs/count"][0] == parent["normalizer/moments/obs/count"][0] + 8
    assert all(child[name] < parent[name] for name in parent if "optimizers" in name and name.endswith("count"))
    assert str(latest("parent")) in Path("run/config.yaml").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "sac", "dqn"])
def test_debug_mode_compiles_nothing_and_learns_the_same(algo):
    quick = (
        {"epochs": 1, "rollout": 2, "minibatch_size": 8, "network": {"hidden": []}}
        if "minibatch_size" in SMALL[algo]
        else {"warmup_steps": 0, "updates_per_step": 0.07}
    )
    train(Counter, algo, 8, quick, out="compiled", overlap=False)
    train(
        Counter, algo, 8, quick, debug=True, callbacks=[lambda *_: jax.jit(bool)(np.True_)]
    )  # `bool` fails on a tracer
    for name, array in saved("run", "policy").items():
        np.testing.assert_allclose(array, saved("compiled", "policy")[name], atol=2e-3)
