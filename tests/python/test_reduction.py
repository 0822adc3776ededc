"""Reductions, scans and ops that order elements."""

import math

import numpy as np
import pytest
from oracle import check, check_raises, rand, randint, randn
from threads import assert_same_at_any_thread_count

import sorus

NAN, INF = math.nan, math.inf
X = randn(3, 4, 5, dtype=np.float64)
TIES = randint(-2, 3, 4, 7).astype(np.float64)
WITH_NANS = np.array([[1, NAN, 3, NAN, -INF], [INF, 0, -0.0, 2, INF], [NAN] * 5], dtype=np.float32)

SMOOTH = {
    "sum": lambda fw, x: (x.sum(), x.sum(1), x.sum((0, -1), keepdim=True), x.sum(dtype=fw.float64)),
    "sum_to_size": lambda fw, x: (x.sum_to_size(4, 1), x.sum_to_size(5), x.sum_to_size(3, 1, 5), x.sum_to_size(())),
    "mean": lambda fw, x: (x.mean(), x.mean((0, 2)), x.nanmean(1, True), x.nansum(0)),
    "prod": lambda fw, x: (x.prod(), x.prod(1), x.prod(-1, keepdim=True)),
    "logsumexp": lambda fw, x: (x.logsumexp(1), x.logsumexp((0, 2), True)),
    "trace": lambda fw, x: x[0].trace(),
    "amax": lambda fw, x: (x.amax(), x.amin((0, 2)), x.max(), x.min(), x.aminmax(dim=1), fw.max(x, -x)),
    "max": lambda fw, x: (x.max(1), x.min(-1, True), x.argmax(), x.argmin(0), x.argmax(keepdim=True)),
    "var": lambda fw, x: (x.var(), x.var(0), x.var(False), x.var(1, False, True), x.std((0, 1), correction=2)),
    "var_mean": lambda fw, x: (fw.var_mean(x, 1), fw.std_mean(x, (0, 2), keepdim=True, unbiased=False)),
    "cov": lambda fw, x: (x[0].cov(), x[0].corrcoef(), x[0].cov(correction=0, aweights=x[1, 0].exp())),
    "norm": lambda fw, x: [x.norm(p, 1) for p in (1, 2, 3, -2, INF, -INF, "fro")] + [x.norm(), x.dist(x[0] * 2, 3)],
    "linalg_norm": lambda fw, x: [fw.linalg.norm(x, p, (2, 0)) for p in (None, 1, -1, INF, -INF, "fro")],
    "cumsum": lambda fw, x: (x.cumsum(0), x.cumprod(1), x.logcumsumexp(-1), x.cummax(1), x.cummin(2)),
    "diff": lambda fw, x: (x.diff(), x.diff(2, 0, x, x[:1])),
    "trapezoid": lambda fw, x: (fw.trapezoid(x, dx=2), fw.trapezoid(x, x[0, :, 0], dim=1), fw.cumulative_trapezoid(x)),
    "sort": lambda fw, x: (x.sort(), x.sort(0, True), x.argsort(1), x.msort(), x.topk(2), x.topk(3, 1, False)),
    "median": lambda fw, x: (x.median(), x.median(1), x.nanmedian(0, True), x.kthvalue(2), x.mode(1)),
    "quantile": lambda fw, x: (x.quantile(0.3), x.quantile(x.new_tensor([0.0, 0.4, 1.0]), 1, True)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_values_and_two_gradients(name):
    check(SMOOTH[name], X, order=2, tol=1e-8)
    check(SMOOTH[name], X.astype(np.float32), tol=2e-4, meta=False)


@pytest.mark.parametrize("name", sorted(SMOOTH.keys() - {"diff", "trapezoid", "quantile"}))
def test_transposed_input(name):
    check(lambda fw, x: SMOOTH[name](fw, x.permute(2, 1, 0)), randn(5, 4, 3, dtype=np.float64), tol=1e-8, meta=False)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 17, 33), (67, 2, 131), (9, 5000, 3), (2, 70, 4200), (300, 1, 700)])
def test_every_choice_of_dimensions(shape):
    def reductions(fw, x):
        views = (x, x.permute(2, 0, 1), x[:, ::2, 1::2], x[:, :1].expand(-1, 9, -1))
        choices = (0, 1, 2, (0, 1), (0, 2), (1, 2), (0, 1, 2))
        return [(v.sum(d), v.amax(d), v.norm(2, d), v.var(d, False)) for v in views if v.numel() for d in choices]

    check(reductions, randn(*shape), order=0, meta=False, tol=1e-3)  # PyTorch's long norms are that rough


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int8, np.int16, np.int32, np.int64])
def test_integers(dtype):
    def ops(fw, x):
        along = [(x.sum(d), x.prod(d), x.amin(d), x.max(d), x.all(d), x.any(d), x.count_nonzero(d)) for d in (0, 1)]
        return along, x.cumsum(1), x.cummax(1), x.sort(stable=True, descending=True), x.all(()), x.sum(dtype=x.dtype)

    limit = 2 if dtype is np.bool_ else np.iinfo(dtype).max
    check(ops, randint(0 if dtype is np.bool_ else np.iinfo(dtype).min, limit, 9, 300, dtype=dtype), order=0)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_accumulate_in_float32(dtype):
    ones = sorus.ones(20000, 9, dtype=getattr(sorus, dtype))
    for total in (ones.sum(0), ones.t().contiguous().sum(1), ones.cumsum(0)[-1], (ones * 100).mean(0) * 200):
        np.testing.assert_allclose(total.float().numpy(), 20000, rtol=4e-3)
    check(lambda fw, x: (x.std(0), x.amax(1), x.logsumexp(1), x.norm(), x.sort(stable=True)), randn(7, 90), dtype=dtype)


@pytest.mark.kernels
def test_long_sums_keep_their_precision():
    x = sorus.full((1 << 22,), 0.1)
    exact = float(np.float32(0.1))
    for mean in (x.mean(), x.view(-1, 16).mean(0), x.view(-1, 4)[:, :2].mean(), x[:1].expand(10**8).mean()):
        np.testing.assert_allclose(mean.numpy(), exact, rtol=2e-6)
    np.testing.assert_allclose(x.cumsum(0)[-1].item(), exact * (1 << 22), rtol=1e-6)


def test_variance_far_from_zero():
    x = randn(4000, 9) + np.float32(1e6)
    for dim in (0, 1):
        np.testing.assert_allclose(sorus.from_numpy(x).var(dim).numpy(), x.astype(np.float64).var(dim, ddof=1), 1e-6)


@pytest.mark.kernels
def test_same_bits_at_any_thread_count():
    x = sorus.from_numpy(randn(700, 1100))
    assert_same_at_any_thread_count(
        lambda: [x.sum(), x.sum(0), x.sum(1), x.var(0), x.view(70, 10, -1).mean((0, 2)), x[:99].sort().values]
    )


@pytest.mark.kernels
@pytest.mark.parametrize("position", [0, 5, 63, 64, 300, 1030])
def test_nan_wins_wherever_it_is(position):
    x = randn(9, 1031)
    x[1::2, position] = x[3, -1] = NAN
    check(lambda fw, x: [(x.amax(d), x.amin(d), x.max(d), x.argmin(d)) for d in (0, 1)], x, order=0)


def test_nans_and_infinities():
    def ops(fw, x):
        ordered = (x.sort(stable=True), x.sort(stable=True, descending=True), x.topk(3).values, x.kthvalue(4).values)
        middles = (x.median(), x.nanmedian(), x.median(1), x.nanmedian(1).values)
        quantiles = [op(x, 0.5, 1, interpolation="lower") for op in (fw.quantile, fw.nanquantile)]
        sums = (x.nansum(1), x.nanmean(0), x.logsumexp(0), x.logcumsumexp(1), x.cummax(1), x.cummin(1))
        return ordered, middles, quantiles, sums, x.all(1), x.count_nonzero(), x.norm(0, 1)

    check(ops, WITH_NANS, order=0)
    check(lambda fw, x: (x.logsumexp(0), x.logcumsumexp(0), x.max(0)), np.full(3, -INF), order=0)


def test_ties_and_zeros():
    check(lambda fw, x: (x.amax(1), x.min(), x.max(1), x.median(), x.cummax(1), x.sort(stable=True)), TIES)
    check(lambda fw, x: (x.prod(1), x.prod(), x.cumprod(1), x.cumprod(0)), TIES, order=2)
    check(lambda fw, x: (x.mode(1).values, x.norm(0.5, 1), x.norm(INF, 0)), TIES, order=0)
    check(lambda fw, x: (x.norm(), x.norm(3), x.norm(1), x.std()), np.zeros(4))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_long_sorts(dtype):
    x = (randn(3, 2000) * 300).round(1).astype(dtype)

    def ops(fw, x):
        return x.sort(stable=True), x.t().sort(dim=0, descending=True, stable=True), x.topk(9).values, x.median(1)

    check(ops, x, order=0)


def test_scans_cross_their_tiles():
    check(
        lambda fw, x: (x.cumsum(1), x.cumprod(1), x.logcumsumexp(1), x.cummin(1)), 1 + X[0, :2, :1] * randn(1100) / 50
    )


def test_empty_and_zero_dimensional():
    def on_empty(fw, x):
        return x.sum(), x.sum(0), x.mean(0), x.prod(0), x.amax(1), x.max(1), x.logsumexp(0), x.cumsum(0), x.norm()

    check(on_empty, randn(0, 3))
    check(lambda fw, x: (x.all(0), x.any(), x.any(0), x.sort(0), x.topk(0, 0), x.median()), randn(0, 3), order=0)
    check(lambda fw, x: (x.sum(0), x.prod(-1), x.max(0), x.cumprod(0), x.sort(), x.topk(1), x.median(0)), randn())


@pytest.mark.parametrize("interpolation", ["linear", "lower", "higher", "midpoint", "nearest"])
def test_quantile_interpolation(interpolation):
    check(lambda fw, x, q: x.quantile(q, 1, interpolation=interpolation), randn(3, 11), rand(6))


def test_searching_and_counting():
    def ops(fw, rows, values):
        ordered, sorter = rows.sort()
        found = (fw.searchsorted(ordered, values), fw.searchsorted(rows, values, side="right", sorter=sorter))
        buckets = (fw.bucketize(values, ordered[0], out_int32=True), fw.searchsorted(ordered[0].long(), 0.5))
        return found, buckets, rows.histc(5), rows.histc(4, -1, 1), (rows * 0).histc(3)

    check(ops, TIES, randint(-3, 4, 4, 9), order=0)


def test_equal_and_allclose():
    def ops(fw, x):
        return x.equal(x), x.equal(x[:1]), x[1].equal(x[1]), x.allclose(x), x.allclose(x + 1e-9, equal_nan=True)

    check(ops, WITH_NANS, order=0, meta=False)


BAD = {
    "dim": lambda fw, x: x.sum(2),
    "repeated_dim": lambda fw, x: x.mean((0, -2)),
    "mean_of_integers": lambda fw, x: x.long().mean(),
    "var_of_integers": lambda fw, x: x.long().var(),
    "max_of_nothing": lambda fw, x: x[:0].max(),
    "max_along_nothing": lambda fw, x: x[:0].max(0),
    "amin_along_nothing": lambda fw, x: x[:0].amin(0),
    "argmax_of_nothing": lambda fw, x: x[:0].argmax(),
    "median_along_nothing": lambda fw, x: x[:0].median(0),
    "norm_of_nothing": lambda fw, x: x[:0].norm(INF),
    "sum_to_size": lambda fw, x: x.sum_to_size(2),
    "topk": lambda fw, x: x.topk(4),
    "kthvalue": lambda fw, x: x.kthvalue(0),
    "quantile": lambda fw, x: x.quantile(x[0] + 9),
    "sorter": lambda fw, x: fw.searchsorted(x, x, sorter=x.long() + 9),
    "search_rows": lambda fw, x: fw.searchsorted(x, x[:1]),
    "histc": lambda fw, x: (x / 0).histc(),
    "cov": lambda fw, x: x.cov(aweights=-x[0].abs()),
    "diff": lambda fw, x: x.diff(-1),
}


@pytest.mark.parametrize("name", BAD)
def test_errors(name):
    check_raises(BAD[name], randn(2, 3))


def test_norms_that_need_singular_values_are_refused():
    for order in (2, "nuc"):
        with pytest.raises(NotImplementedError, match="singular values"):
            sorus.linalg.norm(sorus.ones(2, 2), order)
