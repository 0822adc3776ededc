"""Linear systems and determinants."""

import numpy as np
import pytest
from oracle import check, check_raises, randn

import sorus


def definite(a):
    return a @ a.mT / a.shape[-1] + a.new_ones(a.shape[-1]).diag()


def triangular(upper, left, unit):
    return lambda fw, a, b: fw.linalg.solve_triangular(
        definite(a) + a / 9, b if left else b.mT, upper=upper, left=left, unitriangular=unit
    ).contiguous()


CASES = {
    "cholesky": lambda fw, a, b: [fw.linalg.cholesky(definite(a), upper=upper) for upper in (False, True)],
    "cholesky_solve": lambda fw, a, b: fw.cholesky_solve(b, fw.linalg.cholesky(definite(a), upper=True), upper=True),
    "cholesky_inverse": lambda fw, a, b: fw.linalg.cholesky(definite(a)).cholesky_inverse(),
    "lower": triangular(False, True, False),
    "upper from the right": triangular(True, False, False),
    "unit upper": triangular(True, True, True),
    "solve": lambda fw, a, b: (fw.linalg.solve(a, b), fw.linalg.solve(a, b.mT, left=False)),
    "solve for vectors": lambda fw, a, b: (fw.linalg.solve(a, a[..., 0].sin()), fw.linalg.solve(a, a.new_ones(4))),
    "inverse": lambda fw, a, b: (a.inverse(), fw.linalg.inv_ex(a), fw.linalg.matrix_power(a, -2).contiguous()),
    "determinants": lambda fw, a, b: (a.det(), fw.linalg.slogdet(a), definite(a).logdet()),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_two_orders_of_gradients(name):
    check(CASES[name], randn(2, 1, 4, 4), randn(3, 4, 2), order=2, dtype="float64", tol=1e-7)
    check(CASES[name], randn(4, 4), randn(2, 4, 70), tol=1e-3)


def test_large_and_empty_systems():
    def solve(fw, a, b):
        return fw.linalg.solve(a, b), fw.linalg.cholesky(definite(a)), fw.linalg.slogdet(a)

    for shape in [(260, 260), (0, 3, 3), (2, 0, 0)]:
        check(solve, randn(*shape), randn(*shape[:-1], 65), dtype="float64", order=0, tol=1e-8)


def test_singular_matrices():
    singular = np.float64([[4, 0, 2], [2, 0, 4], [1, 0, 1]])
    a = sorus.tensor(singular, requires_grad=True)
    np.testing.assert_allclose(sorus.autograd.grad(a.det(), a)[0], [[0, 2, 0], [0, 2, 0], [0, -12, 0]], atol=1e-12)
    check(lambda fw, a: fw.cholesky_solve(a, a.exp()), singular / 4)
    check(lambda fw, a: (a.slogdet(), fw.linalg.inv_ex(a).info, fw.linalg.cholesky_ex(a).info), singular, order=0)
    for name in ("inv", "cholesky"):
        for wrap in (lambda f: f, sorus.compile(fullgraph=True)):
            with pytest.raises(sorus.linalg.LinAlgError, match=r"matrix 1 is (singular|not positive-definite)"):
                wrap(lambda a, name=name: getattr(sorus.linalg, name)(a))(sorus.tensor(np.stack([np.eye(3), singular])))


@pytest.mark.parametrize(
    "call",
    [
        lambda fw, a: a[:2].inverse(),
        lambda fw, a: a[0].det(),
        lambda fw, a: a.long().det(),
        lambda fw, a: fw.linalg.solve(a, a[:2]),
        lambda fw, a: fw.linalg.solve(a, a.double()),
    ],
)
def test_errors(call):
    check_raises(call, randn(3, 3))


def test_distances_norms_and_powers():
    check(lambda fw, x: [fw.pdist(x, p) for p in (1, 2, 3)], randn(5, 3))
    check(lambda fw, x: x.renorm(2, 1, 2.5), randn(3, 4, 2))
    check(lambda fw, x: (fw.vander(x, 3), fw.linalg.vander(x)), randn(4), order=0)
