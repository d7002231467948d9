import json

import jax
import numpy as np
import pytest

pytest.importorskip("pettingzoo")
pytest.importorskip("pgx")

from games import Dice, Relay, Tolls
from helpers import assert_same, make_agent, make_env, rollouts, saved, stop_after, train

import canter
from canter import CanterError, cli
from canter.core.stream import transitions
from canter.core.types import Percept
from canter.runners.episodes import Finished
from canter.runners.league import League
from canter.runners.self_play import SelfPlay


def untrained_play(game, envs, steps, **changes):
    env = make_env(game, envs)
    agent, state = make_agent("ppo", env, **changes)
    return rollouts(env, agent.policy(state), steps)[0]


def test_a_reward_earned_on_the_opponents_move_reaches_the_right_player():
    steps = untrained_play(Tolls, 2, 5).steps
    first, second = [0, 1 + 20, 3 + 40], [0, 2 + 30, 4]  # the second player's first 10 came before it could act
    assert steps.reward.T.tolist() == [first + second, second + first]
    assert steps.info["won"].T.tolist() == [[0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1]]
    assert steps.info["lost"].T.tolist() == steps.info["second_seat"].T.tolist() == steps.info["won"].T[::-1].tolist()


def test_on_a_device_a_loss_comes_with_the_opponents_winning_move_and_no_move_is_illegal():
    steps, action, *_ = untrained_play("pgx/tic_tac_toe", 8, 60)
    flow, boards = transitions(steps), steps.obs["obs"]
    assert np.take_along_axis(steps.obs["action_mask"][:-1], action.astype(int), -1)[flow.valid].all()
    assert (boards[steps.first].sum((1, 2, 3)) == 1).mean() == pytest.approx(0.5, abs=0.1)  # both seats
    rewards = []
    for time, slot in np.argwhere(flow.ended):
        board, before = boards[time + 1, slot], boards[time, slot]
        marks = board[..., 1]  # of whoever moved last
        has_line = any(line.all() for line in (*marks, *marks.T, marks.diagonal(), marks[::-1].diagonal()))
        rewards.append(has_line * (1 if board.sum() - before.sum() == 1 else -1))
        assert steps.reward[time + 1, slot] == rewards[-1]
    assert set(rewards) == {-1, 0, 1}


def test_each_slot_plays_its_own_member_and_ratings_follow_elo():
    env = make_env(Tolls, 5)
    policies = [make_agent("ppo", env, memory="gru")[0].init_policy(env.spec, np.random.default_rng(n)) for n in (0, 1)]
    league = League(SelfPlay(pool_size=2, games=4), policies[0], 5)

    def games(slots, won):
        totals = {"episode/won": np.array(won), "episode/lost": 1 - np.array(won), "episode_return": np.array(won)}
        return Finished(np.array(slots), totals)

    assert not league.record(games([0], [1]), 0)
    assert league.standings.rating == 1001
    assert league.record(games([1, 2, 3], [1, 0, 1]), 0)
    league.promote(policies[1], 0)
    promoted = league.standings.rating
    assert not league.record(games([0, 2], [0, 0]), 0)  # these began against the member that was replaced
    assert league.standings.ratings.tolist() == [promoted, 1000] == [league.standings.rating, 1000]

    obs = {"observation": np.arange(5, dtype=np.float32)[:, None], "action_mask": np.ones((5, 4), bool)}
    inputs = policies[0].initial_carry(5), Percept(obs, np.ones(5, bool), np.zeros(5)), jax.random.PRNGKey(0)
    pooled, old, new = (policy(*inputs, "deterministic").carry for policy in (league.opponent.policy, *policies))
    np.testing.assert_allclose(pooled, np.where(np.arange(5)[:, None] % 2, old, new), atol=1e-6)


def test_self_play_learns_resumes_with_its_pool_and_beats_its_younger_self(capsys):
    settings = {"steps": 30_000, "num_envs": 16, "self_play": {"pool_size": 3, "games": 100}}
    settings["agent"] = {"minibatch_size": 128, "network": {"hidden": [64]}, "entropy_coef": 0.02}
    whole = canter.train("pgx/tic_tac_toe", out="whole", quiet=True, **settings)
    first_promotion = next(row["env_steps"] for row in whole.metrics if row["promotions"])
    with pytest.raises(KeyboardInterrupt):
        canter.train("pgx/tic_tac_toe", out="run", quiet=True, callbacks=stop_after(first_promotion), **settings)
    young = canter.eval("whole", opponent="run", episodes=200)
    assert saved("run", "runner")["league/promotions"] > 0
    resumed = canter.resume("run", quiet=True)
    assert_same(
        *({key: part for key, part in saved(out, "runner").items() if "league" in key} for out in ("run", "whole"))
    )
    assert resumed.metrics[-1]["elo"] == whole.metrics[-1]["elo"] > 1100
    assert young["win_rate"] > 2 * young["loss_rate"]
    assert young["win_rate"] == pytest.approx((young["win_rate_first_seat"] + young["win_rate_second_seat"]) / 2)
    assert cli.main(["eval", "whole", "--episodes", "200", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["win_rate"] > 0.75  # a random player wins 44% against another


def test_a_python_game_of_simultaneous_moves_promotes_on_a_schedule_and_resumes():
    schedule = {"enabled": True, "promote_score": None, "promote_every": 320}
    run = train(Dice, steps=1300, agent={"memory": "lstm"}, self_play=schedule)
    assert run.metrics[-1]["promotions"] == 4
    assert run.policy.predict([0])[0] == 2
    before = saved("run", "runner")
    assert canter.resume("run", env=Dice, steps=1320, quiet=True).metrics[-1]["promotions"] == 4
    assert_same(
        *(
            {key: part for key, part in arrays.items() if "league/members" in key or "ratings" in key}
            for arrays in (before, saved("run", "runner"))
        )
    )
    assert canter.eval("run", env=Dice, episodes=60)["loss_rate"] == 0


@pytest.mark.parametrize(("env", "words"), [(Relay, "whose spaces differ"), ("CartPole-v1", "is not one")])
def test_what_cannot_play_itself_is_refused(env, words):
    with pytest.raises(CanterError, match=words):
        canter.check(env, self_play={"enabled": True})
