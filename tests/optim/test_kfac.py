import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from canter.nets.convolution import Convolution
from canter.nets.curvature import measure_curvature
from canter.nets.layers import Linear
from canter.optim.kfac import kfac


@pytest.mark.parametrize("convolves", [False, True])
def test_it_is_the_damped_natural_gradient_where_the_kronecker_form_is_exact(convolves):
    """Every input meets every output gradient. For the convolution, gradients at different places are uncorrelated."""
    rng = np.random.default_rng(0)
    layer = Linear(*(jnp.float32(rng.normal(size=shape)) for shape in ((4, 3), 3)))
    model = Convolution(layer, (2, 2), (1, 1)) if convolves else layer
    inputs, pulls = rng.normal(size=(7, 2, 3, 1) if convolves else (7, 4)), rng.normal(size=(5, 3))
    if convolves:
        pulls = [[[pull, sign * pull]] for pull in pulls for sign in (1, -1)]
    inputs, pulls = (jnp.float32(np.array(side)) for side in zip(*itertools.product(inputs, pulls), strict=True))

    def surprise(model, inputs=inputs, pulls=pulls):
        return (model(inputs) * pulls).sum()

    each = jax.vmap(lambda x, pull: ravel_pytree(jax.grad(surprise)(model, x[None], pull[None]))[0])(inputs, pulls)
    gradient = rng.normal(size=15)
    natural = np.linalg.solve(each.T @ each / len(each) + 0.1 * np.eye(15), gradient)
    gradients, curvature = (
        ravel_pytree(model)[1](jnp.float32(gradient)),
        measure_curvature(surprise, model, len(inputs)),
    )
    for region, rate in ((1e9, 0.5), (1e-4, np.sqrt(1e-4 / (natural @ gradient)))):
        optimizer = kfac(0.5, trust_region=region, damping=0.1, momentum=0)
        step, _ = optimizer.update(gradients, optimizer.init(model), curvature=curvature)
        np.testing.assert_allclose(ravel_pytree(step)[0], -rate * natural, rtol=2e-3, atol=1e-5)


def test_masked_rows_stay_out_of_the_factors():
    inputs = jnp.array([[2.0], [1e6]])
    factors = measure_curvature(lambda layer: 3 * layer(inputs)[0].sum(), Linear(jnp.ones((1, 1)), jnp.ones(1)), 1)
    assert (factors.weight.tolist(), factors.bias.tolist()) == ([[4, 2], [2, 1]], [[9]])


def test_factors_decay_at_every_step_and_are_inverted_periodically():
    layer, optimizer = Linear(jnp.ones((1, 1)), jnp.ones(1)), kfac(1.0, factor_decay=0.5, invert_every=2)
    state, seen = optimizer.init(layer), []
    for value in (8.0, 4.0, 2.0):
        state = optimizer.update(layer, state, curvature=Linear(jnp.eye(2), jnp.full((1, 1), value)))[1]
        seen.append((state.factors[0][1].covariance.item(), state.factors[0][1].values.item()))
    assert seen == [(8, 8), (6, 8), (4, 4)]
