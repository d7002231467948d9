import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from canter import CanterError
from canter.core.spaces import ActionCodec, Spec
from canter.envs.spaces import convert_space, convert_spaces

shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
bounds = st.sampled_from(
    [(-1, 1), (0, 5), (-3, -1), (0.1, 0.3), (2, 2), (-np.inf, np.inf), (0, np.inf), (-3.4e38, 3.4e38)]
)
leaves = st.one_of(
    st.builds(
        lambda pair, shape, dtype: spaces.Box(*pair, shape, dtype),
        bounds,
        shapes,
        st.sampled_from([np.float32, np.float64]),
    ),
    st.builds(lambda shape: spaces.Box(-2, 7, shape, np.int16), shapes),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(
        lambda counts: spaces.MultiDiscrete(counts, start=[-1] * len(counts)),
        st.lists(st.integers(1, 4), min_size=1, max_size=3),
    ),
    st.builds(spaces.MultiBinary, st.integers(1, 3)),
)
nests = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("zab"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=6,
)


@given(nests, st.integers(0, 100))
def test_any_flat_action_decodes_to_a_member_of_the_space(space, seed):
    ours, rng = convert_space(space, True), np.random.default_rng(seed)
    codec = ActionCodec(ours)
    flat = np.hstack(
        [rng.normal(0, 3, (5, codec.continuous)), rng.integers(0, codec.counts or 1, (5, len(codec.counts)))]
    )
    decoded = codec.decode(flat.astype(np.float32))
    assert all(space.contains(ours.nest({name: part[row, ...] for name, part in decoded.items()})) for row in range(5))


@given(nests, nests)
def test_a_spec_survives_json(observation, action):
    spec = Spec(*convert_spaces(observation, action, False), time_limit=7)
    assert Spec.from_data(json.loads(json.dumps(spec.to_data()))) == spec


def test_uneven_bounds_are_scaled_and_open_ones_are_not():
    space = spaces.Box(np.float32([0, -3, -np.inf, 0]), np.float32([5, -1, np.inf, np.inf]))
    decoded = ActionCodec(convert_space(space, True)).decode(np.array([[0, 1, 30, -2], [-1, 0, -30, 2]]))["obs"]
    assert decoded.tolist() == [[2.5, -1, 30, 0], [0, -2, -30, 2]]


def test_choices_are_counted_from_their_start():
    codec = ActionCodec(convert_space(spaces.MultiDiscrete([3, 1], start=[-1, 2]), True))
    assert codec.decode(np.array([[0.0, 0], [2, 0]]))["obs"].tolist() == [[-1, 2], [1, 2]]


def test_the_order_of_keys_does_not_matter():
    parts = [("z", spaces.Discrete(2)), ("a", spaces.Discrete(3))]
    assert convert_space(spaces.Dict(parts), False) == convert_space(spaces.Dict(parts[::-1]), False)


def test_an_unsupported_space_is_named():
    with pytest.raises(CanterError, match=r"observation space at 'note' is Text"):
        convert_space(spaces.Dict(note=spaces.Text(5)), False)
