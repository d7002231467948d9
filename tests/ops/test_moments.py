"""Probe D: normalisers stay right at any offset and count."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canter.ops.moments import Moments

update = jax.jit(Moments.update)


@given(st.integers(0, 999), st.sampled_from([(0, 1), (1000, 0.01), (-5, 100)]))
def test_batches_merge_to_the_moments_of_all_selected_rows(seed, scale):
    rng = np.random.default_rng(seed)
    values, mask = rng.normal(*scale, (5, 400, 2)).astype(np.float32), rng.random((5, 400)) < 0.7
    values[..., 1], values[~mask], mask[0] = 1000.1, np.nan, False
    moments = Moments.create((2,))
    for batch in zip(values, mask, strict=True):
        moments = update(moments, *batch)
    kept = values[mask].astype(float)
    assert moments.count.tolist() == [mask.sum(), 0]
    assert moments.mean[0] == pytest.approx(kept[:, 0].mean(), abs=0.02 * scale[1])
    assert moments.variance[0] == pytest.approx(kept[:, 0].var(), rel=0.01)
    assert moments.normalize(values[mask])[:, 1].tolist() == [0] * len(kept)


@pytest.mark.parametrize("start", [2**24 - 1, 2**31 - 1, 2**32 - 1])
def test_counts_neither_stall_nor_wrap(start):
    moments = Moments.create()._replace(count=np.uint32([start, 0]))
    for _ in range(3):
        moments = update(moments, np.float32([1]), np.array([True]))
    low, high = moments.count.tolist()
    assert low + 2**32 * high == start + 3
    assert (moments.mean, moments.variance) == pytest.approx((0, 1), abs=1e-6)
