import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from canter.ops.distributions import Binned, Categorical, Gaussian, Hybrid
from canter.ops.images import random_shift
from canter.ops.supports import expectation, symexp, symlog, two_hot

seeds = st.integers(0, 999)


@given(seeds)
def test_gaussian_agrees_with_scipy(seed):
    mean, log_std, other_mean, other_log_std, action = np.random.default_rng(seed).uniform(-1, 1, (5, 3))
    ours, theirs, other = (
        Gaussian(mean, log_std),
        stats.norm(mean, np.exp(log_std)),
        stats.norm(other_mean, np.exp(other_log_std)),
    )
    grid = np.linspace(-30, 30, 6001)[:, None]
    kl = integrate.trapezoid(theirs.pdf(grid) * (theirs.logpdf(grid) - other.logpdf(grid)), grid[:, 0], axis=0).sum()
    assert ours.log_prob(action) == pytest.approx(theirs.logpdf(action).sum(), abs=1e-4)
    assert ours.entropy() == pytest.approx(theirs.entropy().sum(), abs=1e-4)
    assert ours.kl(Gaussian(other_mean, other_log_std)) == pytest.approx(kl, abs=1e-3)


def test_the_squashed_density_integrates_to_one_and_is_finite_far_out():
    action, log_prob = Gaussian(np.float32([0.3]), np.float32([-0.5])).squash(np.linspace(-6, 6, 4001)[:, None])
    assert integrate.trapezoid(np.exp(log_prob), action[:, 0]) == pytest.approx(1, abs=1e-3)
    assert np.isfinite(Gaussian(np.float32([50]), np.float32([0])).squash(np.float32([3]))[1])


@given(seeds)
def test_uneven_choices_agree_with_scipy(seed):
    logits, others = np.random.default_rng(seed).normal(size=(2, 6))
    ours, other = (Categorical.create(jnp.array(values), (2, 1, 3), None) for values in (logits, others))
    mine, theirs = ([special.softmax(part) for part in np.split(values, [2, 3])] for values in (logits, others))
    assert ours.log_prob(np.float32([1, 0, 2])) == pytest.approx(np.log(mine[0][1] * mine[2][2]), abs=1e-5)
    assert ours.entropy() == pytest.approx(sum(map(stats.entropy, mine)), abs=1e-5)
    assert ours.kl(other) == pytest.approx(sum(map(stats.entropy, mine, theirs)), abs=1e-5)


def test_probe_j_one_legal_action_of_two_thousand():
    logits, legal = jnp.zeros((64, 2000)).at[:, 5].set(1e4), np.arange(2000) == 1234

    def terms(logits):
        distribution = Categorical.create(logits, (2000,), legal)
        return (
            distribution.entropy().sum()
            + distribution.log_prob(distribution.mode()).sum()
            + distribution.kl(distribution).sum()
        )

    distribution = Categorical.create(logits, (2000,), legal)
    assert set(np.ravel([distribution.mode(), distribution.sample(jax.random.key(0))])) == {1234}
    assert terms(logits) == 0
    assert np.isfinite(jax.grad(terms)(logits)).all()


def test_binned_samples_follow_their_density():
    def binned(batch):
        return Binned(Categorical.create(jnp.broadcast_to(jnp.array([1.0, -1, 0, 0.5, 2]), (batch, 5)), (5,), None))

    grid = np.linspace(-1.5, 1.5, 3001)
    cumulative = integrate.cumulative_trapezoid(np.exp(binned(3001).log_prob(grid[:, None])), grid, initial=0)
    samples = np.ravel(binned(20_000).sample(jax.random.key(0)))
    assert cumulative[-1] == pytest.approx(1, abs=1e-3)
    assert stats.kstest(samples, lambda x: np.interp(x, grid, cumulative)).statistic < 0.015
    assert binned(1).mode().item() == pytest.approx(samples.mean(), abs=0.02)


def test_a_hybrid_is_the_product_of_its_parts():
    hybrid = Hybrid(Gaussian(jnp.zeros(2), jnp.zeros(2)), Categorical.create(jnp.log(jnp.array([1.0, 3])), (2,), None))
    assert hybrid.mode().tolist() == [0, 0, 1]
    assert hybrid.log_prob(jnp.array([1.0, 0, 0])) == pytest.approx(stats.norm.logpdf([1, 0]).sum() + np.log(0.25))


@given(st.floats(-1e4, 1e4))
def test_two_hot_symlog_bins_keep_the_value(value):
    weights = two_hot(symlog(jnp.float32(value)), 41, 12.0)
    assert (weights > 0).sum() <= 2
    assert symexp(expectation(jnp.log(weights), 12.0)) == pytest.approx(value, rel=1e-4, abs=1e-4)


def test_a_random_shift_moves_all_channels_together_and_within_the_limit():
    images = np.zeros((200, 2, 9, 9), np.uint8)
    images[:, :, 4, 4] = 255
    moved = np.argwhere(random_shift(images, (1, 2), 2, jax.random.key(0)))
    assert (moved[::2, 2:] == moved[1::2, 2:]).all()
    assert set(moved[:, 2]) == set(moved[:, 3]) == {2, 3, 4, 5, 6}
