"""What the compiler does to matrix products: sums, epilogues, joined runs and packed operands, each against eager."""

import numpy as np
import pytest
from oracle import flatten, randn, to_numpy
from threads import assert_same_at_any_thread_count

import sorus
import sorus.nn.functional as F

# Rows, depth, columns: each method of the kernels, odd edges, several passes over the depth, and a split sum.
SIZES = [
    (1, 70, 131),
    (3, 515, 40),
    (5, 17, 3),
    (13, 70, 131),
    (101, 77, 1),
    (200, 40, 17),
    (53, 1100, 70),
    (4, 5000, 33),
]


def make(*shape, seed=0, dtype=np.float32):
    return sorus.from_numpy(randn(*shape, seed=seed, dtype=dtype))


def check(fn, *inputs, tolerance=1e-5):
    """Compares results and inputs after the tracing call and a later one, and returns the graph."""
    compiled = sorus.compile(fn, fullgraph=True)
    for factor in (1, -2):
        ours, theirs = ([x.clone() * factor for x in inputs] for _ in range(2))
        results = zip(flatten([compiled(*ours), ours]), flatten([fn(*theirs), theirs]), strict=True)
        for result, expected in results:
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
            scale = np.nanmax(np.abs(to_numpy(expected)), initial=1)
            np.testing.assert_allclose(to_numpy(result), to_numpy(expected), rtol=0, atol=tolerance * scale)
    return compiled.plan(*inputs).graph


def steps(graph):
    """The names of the nodes that run in every call."""
    lines = (line for line in graph.splitlines() if not line.startswith("once"))
    return [line.split(" = ")[1].split("(")[0] for line in lines]


@pytest.mark.kernels
@pytest.mark.parametrize("rows, depth, columns", SIZES)
@pytest.mark.parametrize("layout", range(4))
def test_sums_and_epilogues_in_every_layout(rows, depth, columns, layout):
    a = make(depth, rows).t() if layout & 1 else make(rows, depth)
    b = make(columns, depth, seed=1).t() if layout & 2 else make(depth, columns, seed=1)
    term, bias, scale = make(rows, columns, seed=2), make(columns), make(rows, 1)

    assert steps(check(lambda a, b, term: term + a @ b, a, b, term)) == ["matmul"]
    assert steps(check(lambda a, b, term: term.add_(a @ b), a, b, term)) == ["matmul_accumulate"]

    def chain(a, b, bias, scale, term):
        before = (a @ b + bias) * scale
        return F.leaky_relu(before, 0.25) - term, before.sum(0)

    assert steps(check(chain, a, b, bias, scale, term))[0].endswith("mul, keep, leaky_relu, sub>")


@pytest.mark.parametrize("dtype", [sorus.float64, sorus.bfloat16, sorus.int32])
def test_other_dtypes(dtype):
    a, b, term = ((make(*shape) * 3).to(dtype) for shape in [(9, 20), (20, 33), (9, 33)])
    check(lambda a, b, term: (a @ b + term).relu(), a, b, term, tolerance=1e-13)
    check(lambda a, b, term: term.add_(a @ b), a, b, term, tolerance=1e-13)
    check(lambda a, b, term: a.float() @ b.float() + term, a, b, term)


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b, c: (a @ b).t() + c.t(),
        lambda a, b, c: (a @ b).t() + c,
        lambda a, b, c: a @ b + c.t(),
        lambda a, b, c: (a @ b).view(3, 4, 12) + c[:4],
        lambda a, b, c: (a @ b).view(3, 4, 12) * c[:3, None, :1],
        lambda a, b, c: (a @ b).view(24, 6) + c[0, :6],
        lambda a, b, c: (a @ b).view(16, 9) * c[0, :9],
        lambda a, b, c: (a @ b).view(3, 4, 12) * c[:3, None],
        lambda a, b, c: (a @ b.repeat(1, 4)).view(36, 16) * c.flatten()[:36, None],
        lambda a, b, c: (a @ b) + c.expand(2, 12, 12),
        lambda a, b, c: (a @ b)[1:] + c[1:],
        lambda a, b, c: (a @ b)[:, :6].relu(),
        lambda a, b, c: a.view(3, 4, 12) @ b + c[:4],
        lambda a, b, c: (a.view(2, 6, 12) @ b.view(2, 12, 6) - c[:6, :6]).tanh(),
        lambda a, b, c: a[0] @ b[0] + c[0, 0],
        lambda a, b, c: (a @ b[0] + c[0]).sigmoid(),
        lambda a, b, c: (x := a @ b) + x,
        lambda a, b, c: (x := a @ b) + x.t(),
        lambda a, b, c: (x := a @ b) * x.sigmoid(),
        lambda a, b, c: ((x := a @ b).relu(), x),
        lambda a, b, c: (a @ b + b @ c + c @ a).tanh(),
        lambda a, b, c: (a @ b).relu() * (b @ c).sigmoid(),
        lambda a, b, c: (x := a @ b + c) @ b + x,
        lambda a, b, c: sorus.addmm(c, a, b, beta=0, alpha=3) + c,
        lambda a, b, c: sorus.addmm(a @ c, a, b, beta=2, alpha=3),
        lambda a, b, c: (sorus.addmm(c, a, b, beta=2, alpha=3) * 5).clamp(-7, 11),
        lambda a, b, c: c.add_(sorus.addmm(a, a, b, beta=0, alpha=3)),
        lambda a, b, c: c[2:5].add_(a[:3] @ b),
        lambda a, b, c: c[:, :5].add_(a @ b[:, :5]),
        lambda a, b, c: c.t().add_((a @ b).t()),
        lambda a, b, c: c.mul_(a @ b),
        lambda a, b, c: a.add_(a @ b),
        lambda a, b, c: sorus.neg(a @ b, out=b),
        lambda a, b, c: (x := a @ b, a.zero_(), x + c)[2],
        lambda a, b, c: (x := a @ b * c, c.zero_(), x.relu())[2],
        lambda a, b, c: (x := a @ b, y := x.relu(), z := x.cumsum(0), y * z)[3],
        lambda a, b, c: a[:, :0] @ b[:0] + c,
        lambda a, b, c: (a[:, :0] @ b[:0] + 1).exp(),
        lambda a, b, c: (a[:0] @ b + c[0]).relu(),
        lambda a, b, c: (a @ b).sqrt() > c,
        lambda a, b, c: (a @ b).sqrt().relu(),
    ],
)
def test_views_aliases_and_writes_in_between(fn):
    check(fn, *(make(12, 12, seed=seed) for seed in range(3)))


def test_a_product_computes_only_the_part_that_is_read():
    graph = check(lambda x, w, b: F.linear(x, w, b)[:, -1].amax(1), make(3, 20, 8), make(50, 8), make(50))
    assert "[3, 1, 50] = matmul" in graph
    graph = check(lambda a, b: (a @ b @ b)[2:4, 5:].exp(), make(9, 12), make(12, 12) * 0.1)
    assert "[2, 12] = matmul" in graph
    assert "[2, 7] = matmul" in graph


@pytest.mark.parametrize("seed", range(60))
def test_random_parts_of_a_product(seed):
    rng = np.random.default_rng(seed)
    batches = [(), (1,), (4,)]
    a, b = make(*batches[seed % 3], 6, 5), make(*batches[seed // 3 % 3], 5, 8)
    shape = (a @ b).shape
    term = make(*(size if rng.random() < 0.6 else 1 for size in shape))

    def random_index(size):
        start = int(rng.integers(size))
        return [start, slice(None), slice(start, int(rng.integers(start, size)) + 1), slice(start, None, 2)][
            rng.integers(4)
        ]

    parts = [tuple(map(random_index, shape)) for _ in range(1 + seed % 2)]
    flat = slice(*sorted(rng.integers(shape.numel(), size=2).tolist()))

    def read(a, b, term):
        product = sorus.addmm(term, a, b) if len(shape) == 2 else a @ b
        return [product[part] * 2 for part in parts] + [product.flatten()[flat] * 2] * (seed % 5 == 0)

    check(read, a, b, term)


@pytest.mark.parametrize("activation, gradient", [(F.relu, "threshold_backward"), (F.gelu, "gelu_backward")])
def test_an_activation_and_its_gradient_are_epilogues(activation, gradient):
    def gradients(x, first, second):
        first, second = first.detach().requires_grad_(), second.detach().requires_grad_()
        return sorus.autograd.grad(F.linear(activation(F.linear(x, first)), second).square().sum(), [first, second])

    graph = check(gradients, make(2, 19, 30), make(70, 30), make(11, 70))
    assert f"{activation.__name__}>" in graph
    assert f"matmul<{gradient}>" in graph


@pytest.mark.parametrize("batch, length", [(1, 5), (3, 9), (8, 40)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_gradient_of_an_unrolled_loop_takes_few_products(batch, length, dtype):
    def gradient(xs, weight):
        weight = (weight * 0.03).requires_grad_()
        state = xs[0]
        for x in xs.unbind():
            state = (F.linear(state, weight) + x).tanh()
        return sorus.autograd.grad(state.sum(), weight)

    graph = check(gradient, make(length, batch, 90, dtype=dtype), make(90, 90, dtype=dtype), tolerance=1e-4)
    products = [name for name in steps(graph) if "matmul" in name]
    assert len(products) <= 2 * length + 1


def test_a_run_is_not_joined_across_a_write():
    def total(a, b):
        result = a @ b
        for step in range(8):
            if step == 4:
                a.mul_(2)
            result = result + a @ (b + step)
        return result

    check(total, make(50, 2), make(2, 60))


@pytest.mark.kernels
@pytest.mark.parametrize("depth, columns", [(1, 32), (70, 131), (515, 64), (1100, 300), (5000, 33)])
def test_a_steady_weight_is_packed_once_and_seen_when_it_changes(depth, columns):
    model = sorus.nn.Sequential(sorus.nn.Linear(depth, columns), sorus.nn.GELU()).eval()
    compiled = sorus.compile(model, fullgraph=True)
    with sorus.no_grad():
        for shape in [(9,), (2, 65)]:
            x = make(*shape, depth)
            graph = compiled.plan(x).graph
            assert steps(graph) == ["packed_matmul<gelu>"]
            assert "pack_matrix" in graph
            for _ in range(2):
                np.testing.assert_allclose(compiled(x).numpy(), model(x).numpy(), atol=2e-5)
                model[0].weight.neg_()
        assert "pack_matrix" not in compiled.plan(make(1, depth)).graph


def test_a_repeated_operand_is_packed_again_after_a_write():
    def repeat(x, weight):
        for step in range(10):
            if step == 5:
                weight.neg_()
            x = (x @ weight * 0.1).sin()
        return x

    assert steps(check(repeat, make(11, 45), make(45, 45), tolerance=1e-4)).count("pack_matrix") == 2


def test_a_tied_weight_is_packed_once_for_forward_and_backward():
    def step(x, weight):
        x = x.detach().requires_grad_()
        y = (x @ weight.T).tanh() @ weight
        return y.detach(), *sorus.autograd.grad(y.sin().sum(), x)

    graph = check(step, make(40, 300) / 20, make(500, 300) / 20, tolerance=1e-4)
    assert (graph.count("= pack_matrix"), graph.count("= packed_matmul")) == (1, 2)


def test_a_budget_need_not_hold_a_shared_operand():
    def gradient(g, x):
        return g.T @ x

    g, x = (sorus.randint(-3, 4, shape).float() for shape in [(2048, 512), (2048, 300)])
    least = sorus.compile(gradient).plan(g, x).min_budget_bytes
    assert least < g.nbytes + x.nbytes + g.nbytes // 2
    result = sorus.compile(gradient, memory_budget=least)(g, x)
    np.testing.assert_array_equal(result.numpy(), g.numpy().T @ x.numpy())


def test_results_do_not_depend_on_the_thread_count():
    model = sorus.nn.Sequential(sorus.nn.Linear(4100, 70), sorus.nn.Tanh(), sorus.nn.Linear(70, 900)).eval()
    with sorus.no_grad():
        assert_same_at_any_thread_count(lambda: [sorus.compile(model, fullgraph=True)(make(50, 4100))])
