import functools

import numpy as np
import pytest
from helpers import rows
from hypothesis import given
from hypothesis import strategies as st

from canter.core.stream import transitions
from canter.ops.returns import discounted_sums, gae, outcome_values, vtrace


def column(values):
    return np.array(values, np.float32)[:, None, None]


def estimated(text, values, finals=None, rewards=None, decay=1.0, estimator=gae):
    steps, values = rows(text, rewards), column(values)
    flow = transitions(steps)
    outcomes = outcome_values(values[1:], None if finals is None else column(finals), flow)
    rewards = steps.reward[1:, :, None]
    return estimator(rewards=rewards, values=values[:-1], outcomes=outcomes, flow=flow, gamma=0.9, decay=decay)


def targets(*arguments, **options):
    """Those of GAE, which on-policy V-trace must equal."""
    expected = estimated(*arguments, **options)
    on_policy = functools.partial(vtrace, ratio=np.ones((1, 1, 1)), rho_cap=1, trace_cap=1)
    np.testing.assert_allclose(estimated(*arguments, **options, estimator=on_policy), expected, atol=1e-5)
    return np.ravel(expected.target)


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("F.TF.", "1101"),
        ("F.LF.", "1101"),
        ("F.t..", "1111"),
        ("Fttl", "111"),
        ("F.F.", "101"),
        ("F.T__F.", "110001"),
        ("TF.", "01"),
    ],
)
def test_only_real_transitions_are_valid(text, valid):
    assert "".join(str(int(flag)) for flag in transitions(rows(text)).valid[:, 0]) == valid


@pytest.mark.parametrize(
    ("text", "values", "finals", "expected"),
    [
        (".LF", [1, 5, 100], None, 1 + 0.9 * 5),
        (".l.", [1, 100, 100], [5, 0], 1 + 0.9 * 5),
        (".TF", [1, 5, 100], None, 1),
        (".BF", [1, 5, 100], None, 1),
        (".b.", [1, 100, 100], [5, 0], 1),
        ("..F", [1, 5, 100], None, 1 + 0.9 * 5),
    ],
)
def test_probe_a_what_an_ending_bootstraps_from(text, values, finals, expected):
    assert targets(text, values, finals)[0] == pytest.approx(expected)


def test_probe_f_nan_in_a_masked_row_goes_nowhere():
    result = targets("F.T_F.", [1, 1, np.nan, np.nan, 1, 1], rewards=[np.nan, 1, 1, np.nan, np.nan, 1])
    np.testing.assert_allclose(result, [1.9, 1, 0, 0, 1.9], rtol=1e-6)


@given(
    st.lists(st.tuples(st.integers(0, 4), st.sampled_from("TL")), min_size=1, max_size=4),
    st.floats(0, 1),
    st.integers(0, 99),
)
def test_gae_is_the_lambda_return_of_each_episode(episodes, decay, seed):
    text = "".join("F" + "." * length + ending for length, ending in episodes).ljust(25, "_")
    values, rewards = np.random.default_rng(seed).normal(size=(2, len(text)))
    expected = np.zeros(len(text) - 1)
    for row in reversed(range(len(expected))):
        if text[row] in "F.":
            after = text[row + 1]
            later = (
                0
                if after == "T"
                else values[row + 1]
                if after == "L"
                else (1 - decay) * values[row + 1] + decay * expected[row + 1]
            )
            expected[row] = rewards[row + 1] + 0.9 * later
    np.testing.assert_allclose(targets(text, values, rewards=rewards, decay=decay), expected, atol=1e-5)


def test_running_returns_restart_with_each_episode():
    steps = rows("..TF..")
    running, sums = discounted_sums(steps.reward[1:], np.float32([10]), transitions(steps), 0.5)
    assert np.ravel(sums).tolist() == [6, 4, 0, 1, 1.5]
    assert running.tolist() == [1.5]


@given(st.integers(0, 99), st.floats(0.5, 2), st.floats(0.5, 2))
def test_vtrace_is_the_papers_sum(seed, rho_cap, trace_cap):
    text, rng = "F...LF..TF...", np.random.default_rng(seed)
    (values, rewards), ratio = rng.normal(size=(2, len(text))), rng.lognormal(size=len(text) - 1)
    rho, trace = np.minimum(ratio, rho_cap), np.minimum(ratio, trace_cap)
    estimator = functools.partial(vtrace, ratio=column(ratio), rho_cap=rho_cap, trace_cap=trace_cap)
    advantage, target = map(np.ravel, estimated(text, values, rewards=rewards, estimator=estimator))
    values[text.index("T")] = 0
    errors = rho * (rewards[1:] + 0.9 * values[1:] - values[:-1])
    for start, end in ((0, 4), (5, 8), (9, 12)):

        def corrected(row, end=end):
            return values[row] + sum(0.9 ** (t - row) * trace[row:t].prod() * errors[t] for t in range(row, end))

        for row in range(start, end):
            assert target[row] == pytest.approx(corrected(row), abs=1e-4)
            assert advantage[row] == pytest.approx(
                rho[row] * (rewards[row + 1] + 0.9 * corrected(row + 1) - values[row]), abs=1e-4
            )
