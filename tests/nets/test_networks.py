import jax
import numpy as np
import pytest
from scipy import signal, special

from canter import CanterError
from canter.core.spaces import Leaf
from canter.nets import convolution
from canter.nets.convolution import ConvNet, Convolution
from canter.nets.encoder import Encoder
from canter.nets.layers import MLP, Linear
from canter.nets.memory import Memory
from canter.nets.settings import Network


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("size", "step", "padded"), [(8, 4, False), (4, 2, False), (3, 1, True), (3, 2, False), (2, 2, False)]
)
def test_patches_give_what_the_accelerators_convolution_gives(rng, monkeypatch, size, step, padded):
    layer = Convolution(
        Linear(rng.normal(size=(size * size * 3, 5)), rng.normal(size=5)),
        (size, size),
        (step, step),
        (int(padded),) * 2,
    )
    images = np.float32(rng.normal(size=(2, 19, 17, 3)))
    on_cpu = jax.jit(lambda x: layer(x))(images)
    monkeypatch.setattr(convolution.jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(on_cpu, jax.jit(lambda x: layer(x))(images), atol=1e-3)


def test_a_convolution_is_a_correlation(rng):
    image, kernel = np.float32(rng.normal(size=(6, 7))), np.float32(rng.normal(size=(3, 3)))
    result = Convolution(Linear(kernel.reshape(9, 1), np.zeros(1)), (3, 3), (1, 1))(image[None, :, :, None])
    np.testing.assert_allclose(result[0, :, :, 0], signal.correlate2d(image, kernel, "valid"), atol=1e-5)


def test_either_channel_order_gives_the_same_features(rng):
    images = rng.integers(256, size=(2, 40, 44, 3), dtype=np.uint8)
    last, first = (
        jax.jit(lambda net, x: net({"obs": x})[0])(
            Encoder([Leaf((), x.shape[1:], "uint8")], Network(), np.random.default_rng(0)), x
        )
        for x in (images, images.transpose(0, 3, 1, 2))
    )
    assert last.shape == (2, 512)
    np.testing.assert_allclose(last, first, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "dtype", "settings", "size"),
    [
        ((4, 21, 21), "uint8", Network(convolution="impala", filters=(4, 4)), 256),
        ((2, 16, 16, 3), "uint8", Network(spatial_softmax=True), 64),
        ((12, 12), "uint8", Network(precision="bfloat16"), 128),
        ((20, 5), "float32", Network(convolution="plain", strides=(2, 1, 1)), 256),
        ((7, 7, 3), "uint8", Network(), 147),
    ],
)
def test_each_encoder_tells_observations_apart(rng, shape, dtype, settings, size):
    encoder, obs = Encoder([Leaf((), shape, dtype)], settings, rng), rng.uniform(0, 255, (2, *shape)).astype(dtype)
    features = jax.jit(lambda net: net({"obs": obs})[0])(encoder)
    assert features.shape == (2, encoder.size) == (2, size)
    assert np.abs(features[0] - features[1]).max() > 1e-3


def test_spatial_softmax_finds_the_peak(rng):
    net = ConvNet(
        Leaf((), (5, 5, 1), "float32"),
        "plain",
        Network(filters=(1,), kernels=(1,), strides=(1,), spatial_softmax=True),
        rng,
    )
    image = np.zeros((1, 5, 5, 1), np.float32)
    image[0, 0, 3] = 50 * np.sign(net.stages[0].linear.weight.item())
    np.testing.assert_allclose(net(image), [[-1, 0.5]], atol=1e-5)


def test_an_image_too_small_for_its_network_is_named(rng):
    with pytest.raises(CanterError, match=r"\(12, 12, 3\) is too small for the nature"):
        Encoder([Leaf((), (12, 12, 3), "uint8")], Network(convolution="nature"), rng)


def test_an_mlp_with_layer_norm_and_d2rl(rng):
    mlp, x = (
        MLP(3, Network(hidden=(4, 5), activation="relu", norm="layer", d2rl=True), rng),
        np.float32(rng.normal(size=(2, 3))),
    )

    def block(inputs, layer):
        y = inputs @ layer.weight
        return np.maximum((y - y.mean(1, keepdims=True)) / y.std(1, keepdims=True), 0)

    np.testing.assert_allclose(mlp(x), block(np.hstack([block(x, mlp.layers[0]), x]), mlp.layers[1]), atol=1e-3)


@pytest.mark.parametrize(
    ("init", "variance"),
    [("orthogonal", 1 / 300), ("uniform", 1 / 900), ("lecun", 1 / 300), ("he", 2 / 300), ("xavier", 1 / 200)],
)
def test_initialisers(rng, init, variance):
    assert Linear.create(300, 100, rng, init).weight.var() == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_memory_matches_a_slow_loop(rng, kind):
    memory, inputs, first = (
        Memory(kind, 2, 3, 1, rng),
        np.float32(rng.normal(size=(6, 1, 2))),
        np.arange(6)[:, None] == 3,
    )
    cell, hidden, kept, expected = memory.cells[0], np.ones(3), np.ones(3), []
    for x, starts in zip(inputs[:, 0], first[:, 0], strict=True):
        hidden, kept = hidden * (not starts), kept * (not starts)
        new, old = (
            (x @ cell.from_input.weight + cell.from_input.bias).reshape(-1, 3),
            (hidden @ cell.from_state.weight).reshape(-1, 3),
        )
        gates = special.expit(new + old)
        if kind == "lstm":
            kept = gates[1] * kept + gates[0] * np.tanh(new[2] + old[2])
            hidden = gates[3] * np.tanh(kept)
        else:
            hidden = gates[1] * hidden + (1 - gates[1]) * np.tanh(new[2] + gates[0] * old[2])
        expected.append(hidden)
    np.testing.assert_allclose(
        memory(inputs, np.ones((1, memory.carry_size), np.float32), first)[0][:, 0], expected, atol=1e-5
    )


@pytest.mark.parametrize(("count", "width"), [(None, 5), (3, 3), (9, 5)])
def test_only_the_first_inputs_are_read(rng, count, width):
    encoder, obs = Encoder([Leaf((), (5,), "float32")], Network(first_inputs=count), rng), np.float32([[1, 2, 3, 4, 5]])
    assert encoder.size == width
    np.testing.assert_array_equal(encoder({"obs": obs})[0], obs[:, :width])
