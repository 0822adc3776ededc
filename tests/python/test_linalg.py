import numpy as np
import pytest
from oracle import check, check_raises, rand, randint, randn, to_numpy
from threads import assert_same_at_any_thread_count

import sorus


def column_major(array):
    return np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2)


def linear(fw, *args):
    return fw.nn.functional.linear(*args)


OPS = {
    "mm": (lambda fw, a, b: a.mm(b), (5, 7), (7, 3)),
    "bmm": (lambda fw, a, b: fw.bmm(a, b), (2, 5, 7), (2, 7, 3)),
    "mv": (lambda fw, a, b: fw.mv(a, b), (5, 7), (7,)),
    "dot": (lambda fw, a, b: fw.dot(a, b), (7,), (7,)),
    "vdot": (lambda fw, a, b: fw.vdot(a, b), (7,), (7,)),
    "rmatmul": (lambda fw, a, b: a.__rmatmul__(b), (7, 3), (5, 7)),
    "transposed": (lambda fw, a, b: a.T @ b.T, (7, 5), (3, 7)),
    "sliced": (lambda fw, a, b: a[::2, 1::3] @ b[:, ::2], (9, 12), (4, 7)),
    "expanded": (lambda fw, a, b: a.expand(5, 7) @ b.expand(7, 3), (1, 7), (7, 1)),
    "unfoldable": (lambda fw, a, b: a.transpose(0, 1) @ b, (4, 5, 7), (7, 3)),
    "inner": (lambda fw, a, b: fw.inner(a, b), (2, 3, 4), (5, 4)),
    "outer": (lambda fw, a, b: fw.outer(a, b), (3,), (4,)),
    "addmm": (lambda fw, c, a, b: fw.addmm(c, a, b), (5, 3), (5, 7), (7, 3)),
    "addmm_scaled": (lambda fw, c, a, b: fw.addmm(c, a, b, beta=0.5, alpha=-2), (5, 1), (5, 7), (7, 3)),
    "addmm_empty": (lambda fw, c, a, b: fw.addmm(c, a, b, beta=3), (3,), (5, 0), (0, 3)),
    "addmm_": (lambda fw, c, a, b: c.clone().addmm_(a, b, alpha=2), (5, 3), (5, 7), (7, 3)),
    "addmv": (lambda fw, c, a, b: fw.addmv(c, a, b, beta=2, alpha=3), (), (5, 7), (7,)),
    "addr": (lambda fw, c, a, b: fw.addr(c, a, b, beta=2, alpha=3), (4,), (3,), (4,)),
    "baddbmm": (lambda fw, c, a, b: fw.baddbmm(c, a, b, alpha=0.25), (2, 1, 3), (2, 5, 7), (2, 7, 3)),
    "addbmm": (lambda fw, c, a, b: fw.addbmm(c, a, b, beta=0.5), (5, 3), (2, 5, 7), (2, 7, 3)),
    "linear": (linear, (2, 5, 7), (3, 7), (3,)),
    "linear_vector": (linear, (7,), (3, 7), (3,)),
    "linear_flat_weight": (linear, (5, 7), (7,)),
    "linear_no_rows": (linear, (0, 7), (3, 7), (3,)),
    "bilinear": (lambda fw, *args: fw.nn.functional.bilinear(*args), (2, 3, 4), (2, 3, 5), (6, 4, 5), (6,)),
    "tensordot": (lambda fw, a, b: fw.tensordot(a, b), (3, 4, 5), (4, 5, 2)),
    "tensordot_lists": (lambda fw, a, b: fw.tensordot(a, b, dims=([1, 0], [0, -1])), (3, 1, 5), (4, 2, 3)),
    "einsum_sublists": (lambda fw, a, b: fw.einsum(a, [..., 0, 30], b, [30, 2], [..., 0, 2]), (2, 3, 4), (4, 5)),
    "einsum_list": (lambda fw, a, b: fw.einsum("ij,jk", [a, b]), (3, 4), (4, 5)),
    "kron": (lambda fw, a, b: fw.kron(a, b), (2, 3), (4, 1, 2)),
    "cross": (lambda fw, a, b: fw.cross(a, b, dim=0), (3, 4), (3, 4)),
    "linalg.cross": (lambda fw, a, b: fw.linalg.cross(a, b), (1, 3), (4, 3)),
    "vecdot": (lambda fw, a, b: fw.linalg.vecdot(a, b, dim=0), (3, 4), (3, 1)),
    "multi_dot": (lambda fw, *args: fw.linalg.multi_dot(args), (6,), (6, 2), (2, 9), (9, 3)),
    "matrix_power": (lambda fw, a: [fw.linalg.matrix_power(a / 2, n) for n in (0, 1, 2, 5)], (2, 3, 3)),
}


@pytest.mark.parametrize("name", OPS)
def test_op(name):
    fn, *shapes = OPS[name]
    check(fn, *(randn(*shape, seed=i) for i, shape in enumerate(shapes)), order=2, tol=1e-4)


@pytest.mark.parametrize("left", [(4,), (3, 4), (2, 3, 4), (5, 1, 1, 4), (0, 3, 4)], ids=str)
@pytest.mark.parametrize("right", [(4,), (4, 6), (1, 4, 6), (5, 1, 4, 1)], ids=str)
def test_matmul_broadcasts(left, right):
    check(lambda fw, a, b: a @ b, randn(*left), randn(*right, seed=1), order=2, tol=1e-4)


EQUATIONS = {
    "ij->ji": [(3, 4)],
    "ii": [(4, 4)],
    "iji->ij": [(3, 2, 3)],
    "i,j": [(3,), (4,)],
    "ij,jk->ki": [(3, 4), (4, 5)],
    "bA, Ac": [(3, 1), (4, 5)],
    "bqhd,bkhd->bhqk": [(2, 3, 4, 5), (2, 6, 4, 5)],
    "...ij,...j->...i": [(2, 1, 3, 4), (5, 4)],
    "i...,i...->": [(3, 2), (3, 1)],
    "ab,cd,bd->ac": [(2, 3), (4, 5), (3, 5)],
    "ijk,jl->i": [(2, 3, 4), (3, 0)],
    ",i->i": [(), (3,)],
}


@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum(equation):
    operands = (randn(*shape, seed=i) for i, shape in enumerate(EQUATIONS[equation]))
    check(lambda fw, *args: fw.einsum(equation, *args), *operands, order=2, tol=1e-4, strides=False)


@pytest.mark.parametrize(("points", "p"), [(5, 0.5), (5, 1), (5, 2), (30, 2), (5, 3), (5, float("inf"))])
def test_cdist(points, p):
    check(lambda fw, a, b: fw.cdist(a, b, p), randn(2, points, 4), randn(1, 6, 4), tol=1e-4)


@pytest.mark.parametrize("mode", ["use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"])
def test_cdist_between_equal_points_has_a_finite_gradient(mode):
    check(lambda fw, a: fw.cdist(a, a, compute_mode=mode), np.float32([[1, 2], [3, 5], [1, 2]]))


# Rows, depth and columns that reach each method, its edges, several passes and split sums.
SIZES = [
    (1, 300, 70),
    (3, 1100, 131),
    (7, 33, 1),
    (17, 200, 150),
    (70, 1100, 83),
    (130, 19, 260),
    (5, 4200, 9),
    (9, 600, 333),
    (23, 301, 512),
    (101, 1100, 270),
]


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16"])
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_every_layout_against_exact_sums(rows, depth, columns, dtype):
    # Small integers make every partial sum exact, so the only rounding is the last one.
    a, b, c = (randint(-4, 5, *shape).astype(np.float64) for shape in [(rows, depth), (depth, columns), (columns,)])

    def convert(array):
        return sorus.from_numpy(array).to(getattr(sorus, dtype))

    for left in (a, column_major(a)):
        for right in (b, column_major(b)):
            for beta, alpha in [(1, 1), (-2, 0.5)]:
                result = sorus.addmm(convert(c), convert(left), convert(right), beta=beta, alpha=alpha)
                np.testing.assert_array_equal(to_numpy(result), to_numpy(convert(beta * c + alpha * (a @ b))))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.int64])
def test_integers_wrap(dtype):
    c, a, b = (randint(0, 100, *shape, dtype=dtype) for shape in [(35,), (2, 40, 70), (2, 70, 35)])
    check(lambda fw, c, a, b: (a @ b, fw.baddbmm(c, a, b, beta=2, alpha=3)), c, a, b, order=0)


def test_zero_beta_ignores_nan():
    nan = np.full((3, 3), np.nan, np.float32)
    check(lambda fw, c, a: (fw.addmm(c, a, a, beta=0), fw.addr(c, a[0], a[1], beta=0)), nan, randn(3, 3), order=0)


def test_scaling_comes_before_narrowing():
    a = sorus.full((1, 2, 64), 64.0, dtype=sorus.float16)
    assert sorus.baddbmm(a[..., :2], a, a.mT, beta=0, alpha=2**-10).unique().tolist() == [256]


@pytest.mark.kernels
def test_a_long_sum_keeps_its_precision():
    a, b = rand(3_000_000), rand(3_000_000, seed=1)
    assert (sorus.from_numpy(a) @ sorus.from_numpy(b)).item() == pytest.approx(a.astype(float) @ b, rel=1e-6)


@pytest.mark.kernels
@pytest.mark.parametrize(("rows", "depth", "columns"), [*SIZES, (2, 900, 700), (300, 1300, 200)])
def test_same_bits_at_any_thread_count(rows, depth, columns):
    a, b = randn(rows, depth), randn(depth, columns)
    operands = [(x, y) for x in (a, column_major(a)) for y in (b, column_major(b))]
    assert_same_at_any_thread_count(lambda: [sorus.from_numpy(x) @ sorus.from_numpy(y) for x, y in operands])


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(700, 300, 70), (333, 1100, 131), (300, 520, 290)])
def test_many_threads_that_share_their_packing_give_the_same_bits(rows, depth, columns, dtype):
    a, b = randn(rows, depth), randn(depth, columns)
    operands = [
        [sorus.from_numpy(each).to(getattr(sorus, dtype)) for each in (x, y)]
        for x in (a, column_major(a))
        for y in (b, column_major(b))
    ]
    assert_same_at_any_thread_count(lambda: [(x @ y).double() for x, y in operands], (1, 24, 64))


@pytest.mark.parametrize("weight", [randn(3, 7), column_major(randn(3, 7))], ids=["row_major", "column_major"])
@pytest.mark.parametrize("fn", [linear, lambda fw, x, w: x @ w.T])
def test_a_weight_gradient_has_the_layout_of_the_weight(fn, weight):
    w = sorus.from_numpy(weight).requires_grad_()
    (grad,) = sorus.autograd.grad(fn(sorus, sorus.ones(2, 5, 7), w).sum(), w)
    assert grad.stride() == w.stride()


def test_an_operand_is_saved_only_for_the_gradient_of_the_other():
    def fn(fw, x):
        hidden = x * 2
        result = hidden @ fw.ones(4, 2, device=x.device)
        hidden += 1
        return result

    check(fn, randn(3, 4))


def test_out_may_be_an_operand():
    a = sorus.from_numpy(randn(40, 40))
    expected = (a @ a).numpy()
    np.testing.assert_array_equal(sorus.mm(a, a, out=a).numpy(), expected)


@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "baddbmm", "addbmm", "linear", "tensordot", "vecdot", "mv"])
def test_autocast(name):
    fn, *shapes = OPS[name]

    def under_autocast(fw, *args):
        with fw.autocast("cpu", dtype=fw.bfloat16):
            return fn(fw, *args)

    check(under_autocast, *(randn(*shape, seed=i) for i, shape in enumerate(shapes)), tol=3e-2, meta=False)


FAULTS = [
    ("matmul", lambda fw, a: a @ a),
    ("matmul", lambda fw, a: a @ a[0, 0]),
    ("matmul", lambda fw, a: a @ a.T.double()),
    ("matmul", lambda fw, a: a.bool() @ a.T.bool()),
    ("matmul", lambda fw, a: a.expand(2, 3, 4) @ a.T.expand(3, 4, 3)),
    ("mm", lambda fw, a: fw.mm(a, a[0])),
    ("bmm", lambda fw, a: fw.bmm(a[None], a.T.expand(2, 4, 3))),
    ("dot", lambda fw, a: fw.dot(a[0], a[:, 0])),
    ("addmm", lambda fw, a: fw.addmm(a, a, a.T)),
    ("addmm", lambda fw, a: fw.addmm(a[:, :3].double(), a, a.T)),
    ("addr", lambda fw, a: fw.addr(a.T, a[:, 0], a[0])),
    ("linear", lambda fw, a: linear(fw, a, a.T)),
    ("linear", lambda fw, a: linear(fw, a, a, a[0])),
    ("outer", lambda fw, a: fw.outer(a, a[0])),
    ("inner", lambda fw, a: fw.inner(a, a.T)),
    ("tensordot", lambda fw, a: fw.tensordot(a, a, dims=1)),
    ("cross", lambda fw, a: fw.linalg.cross(a, a)),
    ("multi_dot", lambda fw, a: fw.linalg.multi_dot([a, a.T, a.T])),
    ("matrix_power", lambda fw, a: a.matrix_power(2)),
    ("cdist", lambda fw, a: fw.cdist(a, a.T)),
    *(
        ("einsum", lambda fw, a, equation=equation: fw.einsum(equation, a, a))
        for equation in ["ij", "ij,ji", "ii,jk", "i,jk", "i$,ij", "ij,ij->k", "ij,ij->ii", "..i,ij", "......,ij"]
    ),
]


@pytest.mark.parametrize(("op", "fn"), FAULTS)
def test_bad_input(op, fn):
    check_raises(fn, randn(3, 4), match=rf"\b{op}: ")
