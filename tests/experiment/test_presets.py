"""How presets and their schedules meet the user's settings."""

from pathlib import Path

import pytest
from helpers import TESTS, small, stop_after, train
from toys import Guess

import canter
from canter import CanterError, presets, request
from canter.experiment import files


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        ("Ant-v5", {}, 27),
        ("Ant-v4", {"preset": "Ant"}, 27),
        ("Ant-v5", {"env_kwargs": {"xml_file": "./my_robot.xml"}}, None),
        ("HalfCheetah-v5", {"preset": "Ant"}, None),
    ],
)
def test_observations_are_cut_short_only_on_the_task_as_registered(env, settings, expected):
    assert request.resolve(request.gather(env, settings, (), None)).agent["network"].get("first_inputs") == expected


@pytest.mark.parametrize("env", ["HalfCheetah-v5", "Hopper-v5", "Ant-v5"])
def test_another_optimiser_does_not_get_the_presets_keywords(env):
    def keywords(optimizer):
        config = request.resolve(request.gather(env, {}, {"agent.optimizer": optimizer}, None))
        return config.agent.get("optimizer_kwargs", {})

    assert (keywords("soap")["refresh_every"], keywords("adam")) == (20, {})


def test_a_rate_that_the_user_lets_fall_to_zero_takes_the_whole_budget():
    preset, own = (
        request.resolve(request.gather("HalfCheetah-v5", {}, changes, None))
        for changes in ({}, {"agent.schedule": "linear"})
    )
    assert (preset.schedule_steps, own.schedule_steps) == (500_000, None)


def test_a_parents_settings_are_not_mixed_with_the_presets(monkeypatch):
    parent = TESTS / "fixtures/format-1/sac"
    agent = {
        "network": {"first_inputs": 1},
        "optimizer_kwargs": {"one_sided": True},
        "final_step_cost": 1,
        "rollout": 3,
    }
    monkeypatch.setattr(presets, "choose", lambda *_: {"algo": "sac", "agent": agent, "schedule_steps": 9})
    config = request.resolve(request.gather("Pendulum-v1", {"init_from": str(parent)}, (), None))
    assert config.schedule_steps is None
    child = config.agent
    assert (child["network"].get("first_inputs"), child["optimizer_kwargs"]) == (None, {})
    assert (child.get("final_step_cost"), child["rollout"]) == (None, 3)


def test_an_older_runs_config_gets_nothing_from_todays_preset():
    older = files.read_yaml(TESTS / "fixtures/format-1/sac/config.yaml") | {"env": "Humanoid-v5", "preset": "Humanoid"}
    Path("config.yaml").write_text(files.format_yaml(older))
    config = request.resolve(request.gather("config.yaml", {}, (), None))
    assert (config.schedule_steps, config.agent) == (None, older["agent"])


@pytest.mark.parametrize(("schedule_steps", "end"), [(None, 640), (320, 320), (6400, 640)])
def test_schedules_end_at_the_budget_or_sooner(schedule_steps, end):
    agent = {"learning_rate": 2e-3, "final_learning_rate": 1e-3}
    settings = {"schedule_steps": schedule_steps, "overlap": False, "env_kwargs": {"length": -1}}
    rows = train(Guess, "dqn", 640, agent, **settings).metrics
    expected = [2e-3 - 1e-3 * min(1, (row["env_steps"] - 16) / end) for row in rows]
    assert [row["learning_rate"] for row in rows] == pytest.approx(expected)


def test_a_run_keeps_its_preset_when_a_new_release_tunes_it(monkeypatch):
    def go(**settings):
        return canter.train("CartPole-v1", out="run", resume_if_exists=True, quiet=True, **settings)

    def use(**preset):
        shared = {"algo": "ppo", "preset": "CartPole", "num_envs": 4, "steps": 600}
        monkeypatch.setattr(presets, "choose", lambda *_: shared | preset)

    use(agent=small("ppo", gamma=0.9))
    with pytest.raises(KeyboardInterrupt):
        go(callbacks=stop_after(200))
    use(agent=small("ppo", gamma=0.5), schedule_steps=100)
    with pytest.raises(CanterError, match=r"agent\.gamma was 0\.9"):
        go()
    monkeypatch.setattr(request, "version", lambda _: "99.0")
    with pytest.raises(CanterError, match="seed was 0"):
        go(seed=1)
    assert go().metrics[-1]["env_steps"] >= 600
    assert "gamma: 0.9\n" in Path("run/config.yaml").read_text()
