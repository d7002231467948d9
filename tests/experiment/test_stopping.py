"""A run that meets `stop_at_return` ends on a policy that bears it out, if a little overtime finds one."""

import itertools
import statistics

import pytest
from helpers import status, stop_after, train
from toys import Counter

import canter
from canter.experiment.evaluation import Evaluator, PeriodicEvaluation

# Every episode pays 1 + 2 + 3 + 4 + 5, so the goal is met as soon as the window is full.
GOAL, ROLLOUT = 15, 8


def run(monkeypatch, scores, steps=4000, error=0, **settings):
    """Evaluations give `scores` in turn, and then the last of them."""
    monkeypatch.setattr(PeriodicEvaluation, "score", lambda *_: (scores.pop(0) if scores[1:] else scores[0], error))
    defaults = {"stop_at_return": GOAL, "env_kwargs": {"length": 5}, "evaluation": {"budget": 0}, "log_every": 1}
    return train(Counter, steps=steps, agent={"rollout": 2, "minibatch_size": 8}, **defaults | settings)


@pytest.fixture
def played(monkeypatch):
    """The scores of each evaluation, as they come."""
    scores, play = [], Evaluator.__call__
    monkeypatch.setattr(Evaluator, "__call__", lambda *given: scores.append(play(*given)) or scores[-1])
    return scores


def evaluated(result):
    return [row["env_steps"] for row in result.metrics if "eval_return" in row]


@pytest.mark.parametrize(("scores", "evaluations"), [([15], 1), ([14.3], 1), ([14.2, 15], 2), ([0], 5)])
def test_a_poor_policy_gets_bounded_overtime(monkeypatch, scores, evaluations):
    result = run(monkeypatch, list(scores))
    met = next(row["env_steps"] for row in result.metrics if row["episodes"] >= 100)
    looks = evaluated(result)
    assert (looks[0], len(looks), looks[-1]) == (met, evaluations, result.metrics[-1]["env_steps"])
    assert all(0 <= later - earlier - met / 20 < ROLLOUT for earlier, later in itertools.pairwise(looks))
    assert (result.reason, result.missed_return) == ("stop_at_return", False)


@pytest.mark.parametrize(("error", "evaluations"), [(1.7, 1), (1.8, 5)])
def test_a_good_mean_of_scattered_returns_is_not_trusted(monkeypatch, error, evaluations):
    assert len(evaluated(run(monkeypatch, [16], error=error))) == evaluations


@pytest.mark.parametrize("episodes", [1, 10])
def test_the_error_is_that_of_the_evaluations_mean(played, episodes):
    row = train("CartPole-v1", steps=100, evaluation={"episodes": episodes}).metrics[-1]
    returns = played[-1].totals["episode_return"]
    expected = statistics.stdev(returns) / episodes**0.5 if episodes > 1 else 0
    assert (row["eval_return"], row["eval_error"]) == pytest.approx((statistics.mean(returns), expected))
    assert expected or episodes == 1


def test_only_the_evaluation_that_can_end_the_run_plays_more_episodes(played):
    settings = {"stop_at_return": 1, "evaluation": {"episodes": 4, "every": 1000}}
    keeps_falling = {"learning_rate": 1e-6, "schedule": "constant"}
    row = train("CartPole-v1", steps=5000, agent=keeps_falling, **settings).metrics[-1]
    *earlier, last = (scores.totals["episode_return"] for scores in played)
    assert ({len(returns) for returns in earlier}, len(last)) == ({4}, 12)
    assert last[:4] != last[4:8]
    assert (row["eval_return"], row["eval_error"]) == pytest.approx(
        (statistics.mean(last), statistics.stdev(last) / 12**0.5)
    )


def test_enough_return_stops_at_once(monkeypatch):
    assert len(evaluated(run(monkeypatch, [0], stop_at_return=None, enough_return=GOAL))) == 1


@pytest.mark.parametrize("by_callback", [False, True])
def test_a_run_that_ends_in_overtime_has_reached_its_return(monkeypatch, by_callback):
    end = evaluated(run(monkeypatch, [15], out="first"))[0] + ROLLOUT
    limit = {"callbacks": [lambda row, _: row["env_steps"] < end]} if by_callback else {"steps": end}
    result = run(monkeypatch, [0], **limit)
    assert end <= result.metrics[-1]["env_steps"] < end + ROLLOUT
    assert not result.missed_return
    assert canter.resume("run", env=Counter, quiet=True).metrics == result.metrics


def test_overtime_goes_on_after_an_interruption(monkeypatch):
    whole = evaluated(run(monkeypatch, [0], out="whole"))
    with pytest.raises(KeyboardInterrupt):
        run(monkeypatch, [0], callbacks=stop_after(whole[1] + ROLLOUT))
    resumed = evaluated(canter.resume("run", env=Counter, quiet=True))
    assert resumed == pytest.approx(whole, abs=ROLLOUT)  # its episodes restart
    assert status("run")["reason"] == "stop_at_return"
