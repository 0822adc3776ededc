"""Fused kernels against eager mode. Without a reduction the two must agree in every bit."""

import os
import random

import numpy as np
import pytest
from oracle import flatten, randn, to_numpy
from threads import assert_same_at_any_thread_count

import sorus

pytestmark = pytest.mark.kernels

PROGRAMS = int(os.environ.get("SORUS_FUSION_PROGRAMS", "150"))


def tensor(*shape, seed=0, dtype=sorus.float32):
    return sorus.tensor(randn(*shape, seed=seed)).to(dtype)


def compare(fn, make_inputs, kernels=None, tol=0.0, note=""):
    """Compares the results of `fn`, and what it leaves in its inputs."""
    compiled = sorus.compile(fn, fullgraph=True)
    plan = compiled.plan(*make_inputs())
    note = f"{note}\n{plan.graph}"
    assert kernels is None or plan.num_kernels == kernels, note
    ours, theirs = make_inputs(), make_inputs()
    for a, b in zip(flatten([compiled(*ours), ours]), flatten([fn(*theirs), theirs]), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), note
        expected = to_numpy(b)
        if tol:
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
            np.testing.assert_allclose(to_numpy(a), expected, rtol=tol, atol=tol * scale, err_msg=note)
        else:
            np.testing.assert_array_equal(to_numpy(a), expected, err_msg=note)
    return plan


def inputs(*shapes, dtype=sorus.float32):
    return lambda: [tensor(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]


def gelu(x):
    return 0.5 * x * (1 + (0.7978845608 * (x + 0.044715 * x * x * x)).tanh())


def lstm_cell(gates, c):
    i, f, g, o = gates.chunk(4, dim=1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def adam(p, g, m, v):
    m.mul_(0.9).add_(g, alpha=0.1)
    v.mul_(0.999).addcmul_(g, g, value=0.001)
    p.sub_(0.01 * m / (v.abs().sqrt() + 1e-8))
    return []


def rms_norm(x, weight):
    return x * ((x * x).mean(-1, keepdim=True) + 1e-5).rsqrt() * weight


def layer_norm(x, weight):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * weight


def softmax(x, bias):
    x = x + bias
    e = (x - x.amax(-1, keepdim=True)).exp()
    return e / e.sum(-1, keepdim=True)


@pytest.mark.parametrize("dtype", [sorus.float32, sorus.float64, sorus.bfloat16, sorus.float16])
@pytest.mark.parametrize(
    ("fn", "shapes"),
    [
        (gelu, [(70001,)]),
        (gelu, [()]),
        (lstm_cell, [(16, 512), (16, 128)]),
        (lstm_cell, [(300, 20), (300, 5)]),
        (adam, [(33, 65)] * 4),
        (lambda x, y: sorus.where((x > 0) & (x < 1), x, y) * (x < y), [(40, 50), (50,)]),
        (lambda x, s, b: (x * s + b).relu(), [(3, 20, 7, 7), (20, 1, 1), (20, 1, 1)]),
        (lambda x, y: (x + y.t()).exp() - 1, [(130, 70), (70, 130)]),
        (lambda x, y: (x * 2).reshape(6, 200).t().relu() + y.t(), [(2, 3, 200), (6, 200)]),
        (lambda x: (x.sin(), x.cos(), x.atan()), [(1000,)]),
    ],
)
def test_chains_become_one_kernel(fn, shapes, dtype):
    compare(fn, inputs(*shapes, dtype=dtype), kernels=1)


def test_operands_beyond_the_cache():
    x = tensor(1000).repeat(3000, 1)
    compare(lambda x, y: (x * y + 1).relu() - y[0], lambda: [x, x + 1], kernels=1)


def test_lossy_casts_stay():
    def fn(x):
        return (x * 100).to(sorus.int8).float() + x.bfloat16().float() + x.half().double() + (x * 1e4).int().bool()

    compare(fn, inputs((999,)), kernels=1)


def test_integers_wrap_after_each_step():
    compare(lambda x: ((x * 77 + 5) // 1.5, (x * x - 3) >> 1), lambda: [sorus.arange(256).to(sorus.int8)])


def test_signed_zeros_and_products_are_rounded_as_in_eager_mode():
    x = sorus.tensor([0.0, -0.0, 1e30, 1 + 2**-12, float("inf"), -1e-30] * 7)
    y = x * x

    def fn(x, y):
        return x * x - y, 1 / (x * -2 + x)

    for ours, theirs in zip(sorus.compile(fn)(x, y), fn(x, y), strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


def test_an_input_is_read_before_it_is_overwritten():
    def swap(x, y):
        old = x.clone()
        x.copy_(y * 2)
        y.copy_(old)
        return old + x

    compare(swap, inputs((50, 41), (50, 41)), kernels=1)


def test_elements_that_move_are_not_fused():
    def shift(x):
        x[1:] = x[:-1] * 2
        return (x + 1)[:, :40] * (x + 1)[:, :40].t()

    compare(shift, inputs((40, 48)))


@pytest.mark.parametrize("fn", [rms_norm, layer_norm, softmax])
@pytest.mark.parametrize("shape", [(1, 16), (77, 17), (3, 50, 200), (5, 8192)])
def test_rows_are_normalized_in_one_kernel(fn, shape):
    compare(fn, inputs(shape, shape[-1:]), kernels=1, tol=2e-6)


@pytest.mark.parametrize("fn", [rms_norm, layer_norm, softmax])
@pytest.mark.parametrize("shape", [(40, 3), (9, 100), (2, 9000)])
def test_gradients_of_normalized_rows(fn, shape):
    def step(x, weight, g):
        x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
        return sorus.autograd.grad(fn(x, weight), (x, weight), g)

    compare(step, inputs(shape, shape[-1:], shape), tol=1e-5)


@pytest.mark.parametrize("dims", [(0,), (2,), (0, 1), (1, 2), (0, 2), (1,), (0, 1, 2)])
@pytest.mark.parametrize("shape", [(5, 20, 33), (70, 40, 300)])
def test_a_trailing_reduction_joins_the_kernel(shape, dims):
    def fn(x, y):
        z = x * y
        return z.sum(dims), z.amax(dims, keepdim=True), (z + 1).mean(dims), sorus.linalg.vector_norm(z, dim=dims)

    compare(fn, inputs(shape, shape), kernels=1, tol=2e-5)
    x, y = inputs(shape, shape)()
    assert_same_at_any_thread_count(lambda: sorus.compile(fn)(x, y))


@pytest.mark.parametrize("dims", [(0, 1), (0, 1, 2), (0,), (1, 2)])
@pytest.mark.parametrize("shape", [(3, 20, 300), (30, 50, 260)])
def test_rows_and_other_dimensions_are_reduced_together(shape, dims):
    def fn(x, weight):
        y = layer_norm(x, weight)
        return y, (y * x).sum(dims), y.amax(dims)

    compare(fn, inputs(shape, shape[-1:]), kernels=1, tol=2e-5)


@pytest.mark.parametrize("dim", [0, None])
def test_long_sums_are_accurate(dim):
    total = sorus.compile(lambda x: (x * 0.5).sum(dim))(sorus.full((200_000, 16), 0.2))
    np.testing.assert_allclose(total.numpy(), np.float32(0.1) * (200_000 if dim == 0 else 3_200_000), rtol=1e-6)


def test_nan_wins_in_a_maximum():
    x = tensor(300, 300)
    x[7, 9] = float("nan")
    for dim in (0, 1):
        compare(lambda x, dim=dim: (x * 2).amax(dim), lambda: [x], kernels=1)


def test_long_chains_are_cut():
    def fn(*xs):
        total = xs[0]
        for step, x in enumerate(xs * 2):
            total = (total * (1 + step / 1000)).sin() + x
        return total

    assert compare(fn, inputs(*[(100,)] * 70)).num_kernels < 20


def test_a_running_sum_does_not_keep_all_its_terms():
    def fn(x, w):
        total = x
        for _ in range(12):
            x = sorus.softmax(x @ w, 1)
            total = total + x.cumsum(0)
        return total

    assert compare(fn, inputs((4096, 16), (16, 16)), tol=1e-5).arena_bytes <= 7 * 4096 * 16 * 4


SHAPES = [
    (),
    (7,),
    (1, 1, 40),
    (3, 5, 2),
    (6, 6),
    (40, 40),
    (4, 18, 18),
    (2, 3, 1100),
    (130, 33),
    (3, 70, 5),
    (2, 4, 8, 20),
]
DTYPES = [sorus.float32] * 5 + [sorus.float64, sorus.bfloat16, sorus.float16, sorus.int64, sorus.int16, sorus.bool]
SMOOTH = ["a + b", "a - b", "a * b.tanh()", "a.sigmoid()", "a / (b.abs() + 1)", "2.5 - a", "a.maximum(b)", "a.square()"]
EXACT = [
    *SMOOTH,
    *["a * b", "a / b", "a.exp()", "a.atan()", "a > b", "a <= 0.3", "(a > 0) ^ (b < 1)", "sorus.where(a > 0, b, 2)"],
    *["a.to(dtype)", "a.clone()", "a.contiguous()", "sorus.full_like(a, 3)", "a.addcmul(b, a, value=2)"],
]
WRITES = ["a.add_(b)", "a.mul_(0.5)", "a.copy_(b)", "a.copy_(b.tanh())", "a.fill_(2)", "a[..., ::2].mul_(-1)"]
VIEWS = ["a.transpose(0, -1)", "a.flatten()", "a.reshape(shape)", "a.chunk(2, -1)[0]", "a.chunk(2, -1)[-1]", "a[:1]"]
OTHERS = ["a.flip(0)", "a.expand(shape)", "a[..., :1]"]
FOLDS = ["a.mean(dims, keepdim=True)", "a.amax(dims, keepdim=True)", "a.sum(dims) / 50", "a - a.amin(dims, True)"]
FUNCTIONS = {form: eval(f"lambda a, b, shape, dtype, dims: {form}") for form in EXACT + WRITES + VIEWS + OTHERS + FOLDS}


def random_input(rng, shape, dtype):
    """It is broadcast along some dimensions, lies in memory in any order, and may have gaps."""
    sizes = [size if rng.random() < 0.85 else 1 for size in shape]
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.25 else list(range(len(shape)))
    whole = sorus.empty([sizes[dim] + (rng.random() < 0.1) for dim in order], dtype=dtype)
    view = whole.permute([order.index(dim) for dim in range(len(shape))])[tuple(slice(size) for size in sizes)]
    return view.copy_(tensor(*sizes, seed=rng.randrange(100)) * 2)


def check_random_program(seed, forms, dtypes, tol):
    rng = random.Random(seed)
    shape, lines = rng.choice(SHAPES), []

    def make_inputs():
        own = random.Random(seed)
        return [random_input(own, shape, own.choice(dtypes)) for _ in range(3)]

    def evaluate(values, form, a, b, dtype, dims):
        return FUNCTIONS[form](values[a], values[b], shape, dtype, dims)

    values = make_inputs()
    usual_dims = rng.choice([-1, 0, tuple(range(len(shape))), tuple(range(len(shape) - 1)), (0, -1)])
    for _ in range(rng.randrange(3, 30)):
        a, b = (max(rng.randrange(len(values)), rng.randrange(len(values))) for _ in range(2))
        line = (rng.choice(forms), a, b, rng.choice(dtypes), usual_dims if rng.random() < 0.8 else -1)
        try:
            result = evaluate(values, *line)
        except (RuntimeError, IndexError, TypeError):
            continue
        if result.numel() < 100_000:
            values.append(result)
            lines.append(line)
    kept = rng.sample(range(len(values)), 2)

    def fn(*args):
        values = list(args)
        for line in lines:
            values.append(evaluate(values, *line))
        return [values[index] for index in (*kept, -1)]

    compare(fn, make_inputs, tol=tol, note=f"seed {seed}: {lines}")


def test_random_programs():
    for seed in range(PROGRAMS):
        check_random_program(seed, EXACT + WRITES + VIEWS + OTHERS, DTYPES if seed % 2 else [sorus.float32], tol=0.0)


def test_random_programs_with_reductions():
    for seed in range(PROGRAMS):
        check_random_program(seed, SMOOTH * 2 + FOLDS * 2 + WRITES + VIEWS + OTHERS, [sorus.float32], tol=1e-4)
