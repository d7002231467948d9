import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canter import CanterError
from canter.agents import ALGORITHMS, agent_class
from canter.core.documentation import field_docs
from canter.core.settings import PYTHON_OBJECT, build, flatten, merge, to_data
from canter.experiment.config import Config
from canter.experiment.files import format_yaml, parse_yaml
from canter.request import parse_assignments


@pytest.mark.parametrize("text", ["1e6", "1_000_000", "1000000", "1.0e+6", "1E6", "'1e6'"])
def test_a_million_is_a_whole_number_however_it_is_written(text):
    for data in (
        parse_yaml(f"steps: {text}", "file"),
        parse_assignments([f"steps={text}"]),
        {"steps": text.strip("'")},
    ):
        steps = build(Config, data).steps
        assert (steps, type(steps)) == (1_000_000, int)


def test_small_floats_are_numbers_in_untyped_places_too():
    assert parse_assignments(["env_kwargs.weight=5e-4", "env_kwargs.count=1_000"]) == {
        "env_kwargs.weight": 5e-4,
        "env_kwargs.count": 1000,
    }


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"gama": 0.9}, "Did you mean 'agent.gamma'"),
        ({"network": {"hiden": [3]}}, "Did you mean 'agent.network.hidden'"),
        ({"gamma": 1.5}, "at most 1"),
        ({"gamma": "0,99"}, "finite number"),
        ({"gamma": True}, "finite number"),
        ({"gamma": float("nan")}, "finite number"),
        ({"learning_rate": 0}, "above 0"),
        ({"epochs": 2.5}, "whole number"),
        ({"epochs": 10**400}, "whole number"),
        ({"memory": "lstn"}, "Did you mean 'lstm'"),
        ({"shared": 2}, "true or false"),
        ({"network": 3}, "mapping"),
        ({"reward_clip": [1]}, "list of 2"),
        ({"network": {"hidden": [64, -1]}}, "at least 1"),
    ],
)
def test_mistakes_name_the_key(data, message):
    with pytest.raises(CanterError, match=message) as caught:
        build(agent_class("ppo"), data, "agent.")
    assert "agent." in str(caught.value)


def test_a_nested_setting_keeps_the_algorithms_own_defaults():
    critic = build(agent_class("sac"), {"critic_network": {"norm": "layer"}}).critic_network
    assert (critic.hidden, critic.activation, critic.norm) == ((128, 128), "relu", "layer")


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_setting_is_documented_and_survives_yaml(algo):
    kind = agent_class(algo)
    assert {field.name for field in dataclasses.fields(kind)} <= set(field_docs(kind))
    data = to_data(kind())
    assert to_data(build(kind, parse_yaml(format_yaml(data), "file"))) == data


@given(st.floats(1e-300, 1e300), st.text(), st.integers(0, 2**63 - 1))
def test_any_config_survives_yaml(number, text, seed):
    config = Config(
        max_seconds=number,
        seed=seed,
        env_kwargs={"text": text, "numbers": [number, -number], "looks": ["1e6", "no", "null"]},
    )
    assert build(Config, parse_yaml(format_yaml(to_data(config)), "file")) == config


@given(st.dictionaries(st.lists(st.sampled_from("abc"), min_size=3, max_size=3).map(".".join), st.integers()))
def test_dotted_keys_nest_and_flatten_back(dotted):
    assert flatten(merge({}, dotted)) == dotted


def test_the_keys_within_a_keywords_value_are_left_alone():
    table = {1: "one", "a.b": None}
    assert merge({}, {"env_kwargs": {"table": table}}, {"env_kwargs.limits.low": 0}) == {
        "env_kwargs": {"table": table, "limits": {"low": 0}}
    }
    assert to_data({"table": table, "array": np.zeros(2), "number": np.float32(2)}) == {
        "table": PYTHON_OBJECT,
        "array": PYTHON_OBJECT,
        "number": 2,
    }
