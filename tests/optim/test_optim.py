import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from canter import CanterError
from canter.optim import schedules
from canter.optim.optimizer import Optimizer
from canter.optim.soap import soap


def descend(optimizer, steps=300, rate=0.03):
    """The relative loss left on a least-squares problem whose curvature is uneven and not along the axes."""
    rng = np.random.default_rng(0)
    mixing = np.linalg.qr(rng.normal(size=(8, 8)))[0] * np.geomspace(1, 0.03, 8)[:, None]
    goal = rng.normal(size=(8, 4))

    def loss(weights):
        return jnp.square(mixing @ (weights["matrix"] - goal)).sum() + jnp.square(weights["vector"] - 0.1).sum()

    def step(carried, _):
        weights, state, _ = optimizer.step(carried[0], jax.grad(loss)(carried[0]), carried[1], rate)
        return (weights, state), loss(weights)

    start = {"matrix": jnp.zeros((8, 4)), "vector": jnp.zeros(3)}
    return float(jax.lax.scan(step, (start, optimizer.init(start)), length=steps)[1][-1] / loss(start))


@pytest.mark.parametrize("name", ["adam", "adamw", "rmsprop", "soap", "lion", "sgd", optax.adabelief])
def test_each_optimiser_descends(name):
    Optimizer(name, {}, None).check()
    assert descend(Optimizer(name, {}, 10.0)) < 0.1


def test_soap_beats_adam_where_curvature_is_not_along_the_axes():
    assert descend(Optimizer("soap", {}, None)) < descend(Optimizer("adam", {}, None)) / 3


def test_soap_without_rotation_is_adam():
    ours = descend(Optimizer("soap", {"largest_side": 0, "weight_decay": 0.1}, None), 20)
    assert ours == pytest.approx(descend(Optimizer("adamw", {"b2": 0.99, "weight_decay": 0.1}, None), 20), rel=1e-4)


def test_soap_finds_the_eigenvectors_of_its_covariances():
    gradient, optimizer = (
        jnp.array(np.random.default_rng(0).normal(size=(4, 6)), jnp.float32),
        soap(0.1, refresh_every=1),
    )
    slot = jax.lax.scan(
        lambda state, _: (optimizer.update(gradient, state)[1], None), optimizer.init(gradient), length=80
    )[0].slots
    rotated = np.abs(slot.rotate(gradient))
    np.testing.assert_allclose(rotated, np.eye(4, 6) * np.linalg.svd(gradient)[1][:, None], atol=1e-3)
    np.testing.assert_allclose(slot.unrotate(slot.momentum), gradient, atol=1e-2)


def test_gradients_are_clipped_by_their_global_norm():
    optimizer, weights = Optimizer("sgd", {}, 1.0), [jnp.zeros(1), jnp.zeros(1)]
    weights, _, norm = optimizer.step(weights, [jnp.array([3.0]), jnp.array([4.0])], optimizer.init(weights), 0.5)
    assert (norm, *np.ravel(weights)) == pytest.approx((5, -0.3, -0.4))


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("adamm", {}, "Did you mean 'adam"),
        ("inject_hyperparams", {}, "Unknown"),
        ("adam", {"beta": 1}, "beta"),
        ("lbfgs", {}, "cannot run"),
    ],
)
def test_optimisers_that_cannot_run_are_refused(name, kwargs, message):
    with pytest.raises(CanterError, match=message):
        Optimizer(name, kwargs, None).check()


def test_schedules():
    assert [schedules.linear_with_floor(1.0, 0.2, progress) for progress in (0, 0.5, 0.9)] == pytest.approx(
        [1, 0.5, 0.2]
    )
    steered = [
        schedules.steer(rate, kl=kl, target=0.01, low=0.1, high=1.0)
        for rate, kl in [(0.3, 0.03), (0.3, 0.01), (0.3, 0.004), (0.9, 0), (0.1, 1)]
    ]
    assert steered == pytest.approx([0.2, 0.3, 0.45, 1, 0.1])


def test_one_sided_soap_rotates_only_a_layers_inputs():
    slot = soap(0.1, one_sided=True).init(jnp.zeros((8, 4))).slots
    assert (slot.left.basis.shape, slot.right) == ((8, 8), None)
    assert descend(Optimizer("soap", {"one_sided": True}, None)) < descend(Optimizer("adam", {}, None)) / 3
