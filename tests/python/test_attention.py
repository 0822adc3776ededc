import numpy as np
import pytest
from oracle import check, check_raises, evaluate, flatten, rand, randn
from threads import assert_same_at_any_thread_count

import sorus


def attention(fw, *args, **options):
    return fw.nn.functional.scaled_dot_product_attention(*args, **options)


def operands(queries, keys, features=24, leading=(2, 3), shared=None, value_features=None):
    shared = leading if shared is None else shared
    return (
        randn(*leading, queries, features),
        randn(*shared, keys, features, seed=1),
        randn(*shared, keys, value_features or features, seed=2),
    )


def check_both_kernels(fn, *inputs, **options):
    """Without gradients, few queries take a kernel of their own."""
    for order in (0, 1):
        check(fn, *inputs, order=order, **options)


@pytest.mark.kernels
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 300), (3, 131), (33, 33), (70, 200), (300, 170)])
def test_lengths(queries, keys, is_causal):
    check_both_kernels(lambda fw, *qkv: attention(fw, *qkv, is_causal=is_causal), *operands(queries, keys))


@pytest.mark.kernels
@pytest.mark.parametrize("queries", [1, 3, 150])
@pytest.mark.parametrize("kind", ["bool", "float"])
@pytest.mark.parametrize("pattern", ["window", "padding", "one key", "nothing"])
def test_masks_that_hide_whole_blocks(queries, kind, pattern):
    query, key = np.arange(queries)[:, None], np.arange(400)
    visible = {
        "window": abs(key - 2 * query - 130) < 2,
        "padding": key < np.array([17, 256]).reshape(2, 1, 1, 1),
        "one key": (key == 383) & (query == 0),
        "nothing": (key < 0)[None],
    }[pattern]
    mask = visible if kind == "bool" else np.where(visible, 0, -np.inf).astype(np.float32)
    check_both_kernels(
        lambda fw, q, k, v: attention(fw, q, k, v, fw.from_numpy(mask).to(q.device)), *operands(queries, 400)
    )


@pytest.mark.kernels
@pytest.mark.parametrize("value_features", [6144, 6176])
@pytest.mark.parametrize("keys", [7, 8, 9, 24, 27])
def test_one_query_mixes_very_wide_values(keys, value_features):
    check(attention, *operands(1, keys, leading=(1, 2), shared=(1, 2), value_features=value_features), order=0)


@pytest.mark.kernels
@pytest.mark.parametrize("queries", [1, 2])
@pytest.mark.parametrize("visible", [(0, 1700), (0, 600), (1030, 1031), (500, 1100), (0, 0)], ids=str)
def test_a_long_cache_is_cut_into_parts(queries, visible):
    q, k, v = operands(
        queries, 1700, leading=(2, 4), shared=(2, 4 // queries), value_features=40 if queries > 1 else 64
    )
    mask = np.full((1, 1700), -np.inf, np.float32)
    mask[:, slice(*visible)] = 5 * randn(visible[1] - visible[0]) - 200

    def fn(fw, q, k, v):
        return attention(fw, q, k, v, fw.from_numpy(mask).to(q.device), enable_gqa=True)

    check(fn, q, k, v, order=0, tol=1e-4)
    assert_same_at_any_thread_count(lambda: [fn(sorus, *map(sorus.tensor, (q, k, v)))])
    k[0, 0, 1030] = np.nan
    is_seen = visible[0] <= 1030 < visible[1]
    assert fn(sorus, *map(sorus.tensor, (q, k, v)))[0, :queries].isnan().all() == is_seen


@pytest.mark.parametrize("queries", [1, 70])
def test_hidden_blocks_are_not_read(queries):
    q, k, v = map(sorus.tensor, operands(queries, 400))
    expected = attention(sorus, q, k[..., :128, :], v[..., :128, :])
    k[..., 128:, :] = v[..., 128:, :] = np.nan
    assert sorus.equal(attention(sorus, q, k, v, sorus.arange(400)[None] < 128), expected)


@pytest.mark.kernels
@pytest.mark.parametrize("queries", [2, 70])
@pytest.mark.parametrize("kind", ["bool", "float"])
@pytest.mark.parametrize("leading", [(), (2, 1), (1, 3)], ids=str)
def test_masks(queries, kind, leading):
    visible = rand(*leading, queries, 150) < 0.7
    visible[..., 0, :] = False
    visible[..., 1, :140] = False
    mask = visible if kind == "bool" else np.where(visible, randn(queries, 150), -np.inf).astype(np.float32)

    def fn(fw, q, k, v):
        return attention(fw, q, k, v, fw.from_numpy(mask).to(q.device), scale=0.3)

    check_both_kernels(fn, *operands(queries, 150))


@pytest.mark.parametrize("queries", [1, 40])
def test_a_padding_mask_with_causality(queries):
    mask = rand(2, 1, 1, 40) < 0.8
    check_both_kernels(lambda fw, *args: attention(fw, *args, is_causal=True), *operands(queries, 40), mask, meta=False)


@pytest.mark.kernels
@pytest.mark.parametrize("queries", [1, 5, 70])
@pytest.mark.parametrize(("heads", "shared"), [(6, 2), (12, 1)])
def test_grouped_queries(queries, heads, shared):
    mask = rand(2, heads, queries, 50) < 0.8
    inputs = operands(queries, 50, leading=(2, heads), shared=(2, shared))
    check_both_kernels(lambda fw, *args: attention(fw, *args, enable_gqa=True), *inputs, mask)


@pytest.mark.parametrize(
    "inputs",
    [
        operands(9, 20, leading=()),
        operands(9, 20, leading=(3,)),
        operands(9, 20, leading=(2, 1, 3)),
        operands(9, 20, leading=(2, 1), shared=(3,)),
        operands(9, 20, features=5, value_features=70),
        operands(2, 20, features=70, value_features=5),
        operands(0, 20),
        operands(9, 0),
    ],
    ids=lambda inputs: str([x.shape for x in inputs]),
)
def test_shapes(inputs):
    check_both_kernels(attention, *inputs)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16"])
@pytest.mark.parametrize("length", [2, 70])
def test_heads_split_from_one_projection(length, dtype):
    def fn(fw, x):
        q, k, v = (part.view(2, length, 3, 16).transpose(1, 2) for part in x.split(48, dim=2))
        return attention(fw, q, k, v, is_causal=True)

    check_both_kernels(fn, randn(2, length, 144), dtype=dtype)


@pytest.mark.parametrize("queries", [2, 40])
def test_features_may_be_strided(queries):
    inputs = (x.swapaxes(-1, -2).copy() for x in operands(queries, 30))
    check_both_kernels(lambda fw, q, k, v: attention(fw, q.mT, k.mT, v.mT), *inputs)


def test_second_gradients():
    mask = rand(5, 7) < 0.7
    mask[2] = False
    check(attention, *operands(5, 7, leading=(3,)), mask, order=2, tol=1e-4)
    check(lambda fw, x: attention(fw, x, x, x, is_causal=True), randn(3, 5, 4), order=2, tol=1e-4)


def test_a_mask_that_requires_a_gradient():
    check(attention, *operands(5, 7), randn(3, 1, 7))


def test_a_row_of_the_lowest_float_attends_evenly():
    mask = np.zeros((20, 7), np.float32)
    mask[3] = np.finfo(np.float32).min
    check(lambda fw, *qkv: attention(fw, *qkv, fw.tensor(mask)), *operands(20, 7, leading=(3,)), meta=False)


@pytest.mark.kernels
@pytest.mark.parametrize("queries", [2, 20])
def test_nan_reaches_only_its_query(queries):
    q, k, v = operands(queries, 140, leading=())
    q[1, 0] = np.nan
    result = attention(sorus, *map(sorus.from_numpy, (q, k, v))).isnan()
    assert result[1].all()
    assert result.sum() == result.shape[1]


def test_dropout_zeroes_and_rescales_weights():
    sorus.manual_seed(0)
    q = sorus.zeros(64, 8)
    weights = attention(sorus, q, q, sorus.eye(64), dropout_p=0.75)
    assert weights.unique().tolist() == [0, 1 / 16]
    assert weights.sum().item() == pytest.approx(64, rel=0.1)


def test_autocast():
    def fn(fw, *qkv):
        with fw.autocast("cpu", dtype=fw.bfloat16):
            return attention(fw, *qkv)

    check(fn, *operands(9, 20), tol=3e-2, meta=False)


@pytest.mark.kernels
@pytest.mark.parametrize("queries", [2, 400])
def test_same_bits_at_any_thread_count(queries):
    def fn(fw, *qkv):
        return attention(fw, *qkv, is_causal=queries > 2)

    assert_same_at_any_thread_count(
        lambda: flatten([evaluate(sorus, fn, operands(queries, 400), order) for order in (0, 1)])
    )


@pytest.mark.parametrize(
    "fn",
    [
        lambda fw, x: attention(fw, x[0, 0], x[0, 0], x[0, 0]),
        lambda fw, x: attention(fw, x, x.double(), x),
        lambda fw, x: attention(fw, x.long(), x.long(), x.long()),
        lambda fw, x: attention(fw, x, x[..., :2], x),
        lambda fw, x: attention(fw, x, x, x[:, :2]),
        lambda fw, x: attention(fw, x, x[:2], x[:2]),
        lambda fw, x: attention(fw, x, x[:2], x[:2], enable_gqa=True),
        lambda fw, x: attention(fw, x[0], x[0], x[0], enable_gqa=True),
        lambda fw, x: attention(fw, x, x, x, x),
        lambda fw, x: attention(fw, x, x, x, x[..., :4].long()),
        lambda fw, x: attention(fw, x, x, x, dropout_p=2.0),
    ],
)
def test_bad_input(fn):
    check_raises(fn, randn(3, 4, 5), match="^scaled_dot_product_attention")
