"""The fused step of an LSTM. Whole layers are tested with the modules."""

import pytest
from oracle import check, randn


@pytest.mark.kernels
@pytest.mark.parametrize("used", [slice(0, 2), slice(0, 1), slice(1, 2)])
@pytest.mark.parametrize(("batch", "size"), [(1, 1), (3, 19), (70, 32)])
def test_a_step_to_second_order(batch, size, used):
    def step(fw, x, h, c, w_ih, w_hh):
        return fw.lstm_cell(x, (h, c.t()), w_ih, w_hh * 0.2)[used]

    inputs = randn(batch, 2), randn(batch, size), randn(size, batch, seed=1), randn(4 * size, 2), randn(4 * size, size)
    for order in (1, 2):
        check(step, *inputs, order=order, tol=1e-4, strides=False)
