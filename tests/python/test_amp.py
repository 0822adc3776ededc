"""Loss scaling and custom functions under autocast, beside PyTorch's."""

import pytest
import torch
from oracle import assert_same, randn
from processes import run_script

import sorus

LOSS_FACTORS = [1.0, 1.0, 1.0, float("inf"), 1.0, float("nan"), 1e38, 1.0, 1.0, 1.0]


def train(fw, make_scaler, factors=LOSS_FACTORS):
    weights = [fw.tensor(randn(3, seed=seed), requires_grad=True) for seed in range(2)]
    optimizers = [fw.optim.Adam(weights[:1], lr=0.1), fw.optim.SGD(weights[1:], lr=0.1, momentum=0.5)]
    scaler, history = make_scaler(), []
    for factor in factors:
        fw.autograd.backward(scaler.scale([weights[0].square().sum() * factor, weights[1].square().sum()]))
        scaler.unscale_(optimizers[0])
        fw.nn.utils.clip_grad_norm_(weights[0], 1.0)
        for optimizer in optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()
        state, scaler = scaler.state_dict(), make_scaler()
        scaler.load_state_dict(state)
        history.append([scaler.get_scale(), state, *(weight.detach().clone() for weight in weights)])
    return history


@pytest.mark.parametrize("init_scale", [2.0**16, 1000.0, 2.0**125])
def test_steps_are_skipped_and_the_scale_moves_as_in_pytorch(init_scale):
    def run(fw):
        return train(fw, lambda: fw.amp.GradScaler("cpu", init_scale, growth_interval=2))

    assert_same(run(sorus), run(torch))


@pytest.mark.filterwarnings("ignore")
def test_a_scaler_for_cuda_passes_everything_through():
    def run(fw):
        return train(fw, lambda: fw.cuda.amp.GradScaler(enabled=False), [1.0, 2.0])

    assert_same(run(sorus), run(torch))
    with pytest.warns(UserWarning, match="device='cpu'"):
        assert not sorus.amp.GradScaler().is_enabled()
    with sorus.cuda.amp.autocast():
        assert (sorus.ones(2, 2) @ sorus.ones(2, 2)).dtype is sorus.float32


def test_scaling_saves_a_gradient_that_float16_would_lose():
    def gradient(enabled):
        weight = sorus.ones(1, 1, requires_grad=True)
        scaler = sorus.amp.GradScaler("cpu", enabled=enabled)
        with sorus.autocast("cpu", sorus.float16):
            loss = (sorus.ones(1, 1) @ weight).float().sum() * 2.0**-30
        scaler.scale(loss).backward()
        scaler.unscale_(sorus.optim.SGD([weight]))
        return weight.grad.item()

    assert (gradient(False), gradient(True)) == (0, 2.0**-30)


@pytest.mark.parametrize("fw", [sorus, torch])
@pytest.mark.parametrize(
    ("misuse", "dtype", "error"),
    [
        (lambda s, o: (s.unscale_(o), s.unscale_(o)), "float32", RuntimeError),
        (lambda s, o: (s.step(o), s.step(o)), "float32", RuntimeError),
        (lambda s, o: (s.step(o), s.unscale_(o)), "float32", RuntimeError),
        (lambda s, o: s.step(o, closure=float), "float32", RuntimeError),
        (lambda s, o: s.load_state_dict({}), "float32", RuntimeError),
        (lambda s, o: s.update(), "float32", AssertionError),
        (lambda s, o: (o.zero_grad(), s.step(o)), "float32", AssertionError),
        (lambda s, o: s.step(o), "float16", ValueError),
    ],
)
def test_misuse_is_refused(fw, misuse, dtype, error):
    weight = fw.ones(2, dtype=getattr(fw, dtype), requires_grad=True)
    scaler = fw.amp.GradScaler("cpu")
    scaler.scale(weight.sum()).backward()
    with pytest.raises(error):
        misuse(scaler, fw.optim.SGD([weight]))


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize("cast_inputs", [None, "float32"])
def test_a_custom_function_has_one_autocast_in_both_directions(cast_inputs, enabled):
    def run(fw):
        products = []

        class Square(fw.autograd.Function):
            @staticmethod
            @fw.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs and getattr(fw, cast_inputs))
            def forward(ctx, x, order):
                products.append(x[order] @ x)
                return products[-1] * 1

            @staticmethod
            @fw.amp.custom_bwd(device_type="cpu")
            def backward(ctx, grad):
                products.append(grad.float() @ grad.float())
                return products[-1] * 1, None

        x = fw.ones(2, 2, dtype=fw.bfloat16, requires_grad=True)
        with fw.autocast("cpu", fw.float16, enabled):
            y = Square.apply(x, fw.tensor([1, 0]))
        y.sum().backward()
        return products, x.grad

    assert_same(run(sorus), run(torch))


@pytest.mark.kernels
def test_products_on_the_bfloat16_instruction():
    """With AVX2 it is emulated. The operands are whole numbers, so every sum is exact before it is rounded."""
    script = """
        import itertools
        import numpy as np
        import sorus

        rng = np.random.default_rng(0)
        sizes = [(70, 1, 50), (64, 64, 64), (101, 131, 203), (55, 1101, 70), (300, 515, 17), (60, 9001, 60)]
        for (rows, depth, columns), flips in itertools.product(sizes, itertools.product([0, 1], repeat=2)):
            arrays = [rng.integers(-9, 10, shape) for shape in [(rows, depth), (depth, columns), columns]]
            a, b, bias = (sorus.tensor(array, dtype=sorus.bfloat16) for array in arrays)
            a, b = (x.T.contiguous().T if flip else x for x, flip in zip([a, b], flips))
            expected = sorus.tensor(arrays[0] @ arrays[1] + arrays[2]).bfloat16()
            assert sorus.equal(sorus.addmm(bias, a, b), expected), (rows, depth, columns, flips)
    """
    run_script(script, SORUS_BF16="1")
