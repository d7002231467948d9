import contextlib
import functools

import numpy as np
import pytest

pytest.importorskip("pettingzoo")

from games import Relay, Shifts
from helpers import assert_same, make_agent, make_env, rollouts, saved, train

import canter
from canter import CanterError
from canter.core.stream import transitions
from canter.runners.episodes import EpisodeCounter, by_env


def play(policy, env, seed):
    (obs, infos), state, total = env.reset(seed=seed), None, 0
    while env.agents:
        masks = {agent: info["action_mask"] for agent, info in infos.items() if info} or None
        actions, state = policy.predict({agent: obs[agent] for agent in env.agents}, state, action_masks=masks)
        obs, rewards, *_, infos = env.step(actions)
        total += sum(rewards.values())
    return total


def test_only_agents_who_are_there_count_and_workers_change_nothing():
    streams = []
    for sim in ("serial", "workers"):
        with contextlib.closing(make_env(Shifts, 3, sim)) as env:
            agent, state = make_agent("ppo", env)
            streams.append(rollouts(env, agent.policy(state), 9)[0].steps)
    assert_same(*streams)
    steps = streams[0]
    assert transitions(steps).valid[:5, :4].T.tolist() == [[1, 1, 0, 0, 0], [0] * 5, [1, 1, 1, 1, 0], [0, 0, 1, 1, 0]]
    games = EpisodeCounter(3).add(by_env(steps, 4))
    assert games.totals["episode_length"].tolist() == [4] * 6
    assert games.totals["episode_return"].tolist() == steps.reward.reshape(2, 5, 3, 4).sum((1, 3)).ravel().tolist()


def test_memory_masks_and_a_central_critic_work_with_agents_who_come_and_go():
    agent = {"memory": "gru", "memory_size": 16, "rollout": 20, "minibatch_size": 160, "max_grad_norm": 0.5}
    agent["schedule"] = "linear"  # at a high rate, the last updates can undo a perfect policy
    run = train(Shifts, steps=12_800, agent=agent, num_envs=8, evaluation={"episodes": 8, "budget": 0})
    policy, last = canter.load("run"), run.metrics[-1]
    assert [play(policy, Shifts(), seed) for seed in range(8)] == [3] * 8
    assert (last["eval_return"], last["episode_length"]) == (3, 4)
    assert policy.module.inputs == ("agent_id", "obs", "action_mask")
    learner = saved("run", "learner")
    assert learner["normalizer/moments/obs/count"][0] == 2 * last["env_steps"]  # two agents act at each step
    assert learner["normalizer/moments/global_state/mean"] == pytest.approx(1.5)


def test_two_groups_with_different_spaces_learn_a_task_that_needs_both():
    run = train(Relay, steps=5000, num_envs=8, agent={"minibatch_size": 64}, evaluation={"episodes": 16, "budget": 0})
    assert run.metrics[-1]["eval_return"] == 2
    assert {"speaker/entropy", "listener/std"} <= set(run.metrics[-1])
    assert [play(canter.load("run"), Relay(), seed) for seed in range(8)] == [2] * 8
    assert canter.resume("run", env=Relay, steps=5200, quiet=True).metrics[-1]["episode_return"] > 1.6
    with pytest.raises(CanterError, match="Pass a dict of observations by agent"):
        run.policy.predict(np.zeros(1))
    with pytest.raises(CanterError, match="groups speaker, listener"):
        train(Relay, "sac", out="other")


def test_a_replay_method_trains_a_team_without_ids():
    run = train(Shifts, "dqn", agent={"agent_ids": False})
    assert run.policy.module.inputs == ("obs", "action_mask")
    assert run.policy.for_agent("late").predict([1], action_masks=[0, 1, 0])[0] == 1


@pytest.mark.parametrize(
    ("fault", "agent", "words"),
    [
        (lambda env, obs, *_: obs.pop("late"), "late", "no entry in the observations"),
        (lambda env, obs, rewards, *_: rewards.pop("always"), "always", "no entry in the rewards"),
        (lambda env, *_: env.agents.append("early"), "early", "may not return"),
        (lambda env, *_: env.agents.append("ghost"), "ghost", "not in possible_agents"),
        (lambda env, *_: env.agents.remove("late"), "late", "without being terminated"),
        (lambda env, obs, rewards, ended, _: ended.update(late=True), "late", "still in env.agents"),
        (lambda env, obs, *_: obs.update(late=np.zeros(5)), "late", r"shape \(5,\)"),
        (lambda *parts: parts[-1].update(late={"action_mask": [0, 0, 0]}), "late", "allows no action"),
        (lambda *parts: parts[-1].update(late={}), "late", "mask is missing"),
    ],
)
def test_a_broken_contract_names_the_agent_and_the_step(fault, agent, words):
    with pytest.raises(CanterError, match=f"Agent '{agent}' of env 0, at step 3 .*{words}"):
        canter.check(functools.partial(Shifts, fault), num_envs=1)


def test_a_bad_number_names_the_agent_and_the_step():
    with pytest.raises(CanterError, match="reward nan in env 0 for agent 'late' at step 3"):
        canter.check(functools.partial(Shifts, lambda env, obs, rewards, *_: rewards.update(late=np.nan)), num_envs=1)


def test_a_real_env_with_two_groups():
    pytest.importorskip("mpe2")
    report = canter.check("pettingzoo/mpe/simple_adversary-v3", num_envs=2)
    assert {"adversary_0/obs", "agent_0/global_state"} <= set(report["observation"])


def test_smax_units_leave_when_they_die():
    pytest.importorskip("jaxmarl")
    env = make_env("smax/3m", 4)
    agent, state = make_agent("ppo", env)
    steps = rollouts(env, agent.policy(state), 120)[0].steps
    flow, masks = transitions(steps), steps.obs["action_mask"]
    assert (masks[:-1][flow.valid].sum(-1) >= 5).all()  # a dead unit could only stop
    assert (~steps.active).any()
    assert flow.ended.sum() >= 3 * len(EpisodeCounter(4).add(by_env(steps, 3)).slots) >= 12
