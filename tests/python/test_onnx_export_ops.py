"""Ops and views, exported with fixed and with dynamic sizes."""

import math

import numpy as np
import pytest
from exporting import assert_same, check, export, ops_of, runner

import sorus
import sorus.nn.functional as F

SIZES = [{"b": 3, "n": 8}, {"b": 1, "n": 7}, {"b": 6, "n": 21}, {"b": 2, "n": 30}]


def written(x, key, value):
    y = x.clone()
    y[key] = value
    return y


def through_views(x):
    y = x * 2
    row, flat = y[:, 1], y.view(-1)
    row.add_(1)
    y.transpose(1, 2)[:, ::2, 1:].mul_(3)
    y[:, 0].zero_()
    return y, row, flat


def filled_in_a_loop(x):
    out = x.new_empty(x.shape[0], 3, x.shape[1])
    for index in range(3):
        out[:, index] = x[..., index] * index
    return out


def order(x):
    return x[..., 0].argsort(1)


# Of x[b, n, 6].
EXPRESSIONS = """
x.transpose(0, 2).contiguous()
x.flatten(1)[:, 3:-2]
x.permute(2, 0, 1).reshape(6, -1)
x[:, 0], x[:, -1], x[-1, :, 2], x[0, 0, 0]
x[:, 1:], x[:, :-2], x[:, -3:], x[:, 2:5]
x[:, ::2], x[:, 1::2], x[:, :-1:2], x[:, 1::3, ::4]
x[:, :20], x[:, -20:]
x[:, : x.shape[1] // 2], x[:, x.shape[1] // 2 :], x[:, : x.shape[1] // 3]
x[..., :4].reshape(x.shape[0], -1, 2, 2), x[..., 1:5].unflatten(2, (2, 2)).sum(2)
x.chunk(3, -1)[1].transpose(1, 2) @ x
x.unfold(1, 3, 1), x.unfold(1, 3, 2), x.unfold(2, 4, 1)
(x @ x.mT).diagonal(0, 1, 2), (x @ x.mT).triu(1), x.tril(-1)
x[:, None].expand(-1, 4, -1, -1), x.repeat(1, 2, 3), x.repeat_interleave(2, 1)
x.flip(1), x.roll(2, 1), x.flip(0, 2)
sorus.cat([x, x[:, :2], x * 2], 1), sorus.stack([x, -x], 1), sorus.stack([x, -x], -1)
sorus.cat([x, x], 1).view(x.shape[0], 2, x.shape[1], 6).sum(1)
F.pad(x, (1, 2, 3, 0), value=2.0), F.pad(x, (0, 0, -1, 2)), F.pad(x > 0, (1, 1))
F.pad(x.mT, (2, 3), "reflect"), F.pad(x.mT, (2, 3), "replicate"), F.pad(x.mT, (2, 3), "circular")
written(x, np.s_[:, 1], 5), written(x, np.s_[:, 1:-1, 2:4], x[:, 2:, :2]), written(x, np.s_[:, ::2], 0)
written(x, x > 0, -1), written(x, np.s_[:, [0, 2, -1]], x[:, :3]), written(x, np.s_[:, -1], x[:, 0])
through_views(x)
filled_in_a_loop(x)
x[:, [1, -1, 0]], x[:, :, [[0, 1], [5, 2]]], x[sorus.arange(x.shape[0]), order(x)[:, 0]], x[[0, 0], :, [1, -2]]
x.gather(1, x.argsort(1)), x.index_select(2, sorus.tensor([4, 0])), x.take_along_dim(order(x)[..., None], 1)
x.scatter(1, x.argsort(1), -x), x.scatter_add(1, (x > 0).long(), x), x.index_add(1, sorus.tensor([0, 0]), x[:, :2])
x.scatter_reduce(2, (x > 0).long(), x, "amax"), F.one_hot(x.argmax(2), 6)
x.sum(), x.mean(1), x.mean((0, 1), True), x.prod(2), x.amax((0, 2)), x.min(), x.logsumexp(1)
x.var(1), x.std((0, 1), correction=0), x.norm(dim=1), x.norm(1, 2), (x > 0).sum(1), (x > 1).any(1), (x > -2).all(2)
x.max(1), x.min(2, True), x.argmax(), x.sort(1, descending=True), x.topk(3, 1)
x.topk(x.shape[1] // 2, 1, largest=False)
x.median(1), x.kthvalue(2, 1), x.cumsum(1), (x > 0).cumsum(1), x.cumprod(2), x.cummax(1), x.cummin(1), x.logcumsumexp(1)
sorus.bucketize(x, sorus.tensor([-1.0, 0, 1])), sorus.searchsorted(x.sort(2).values, x, right=True)
x.softmax(1), x.log_softmax(-1), F.layer_norm(x, (6,)), F.layer_norm(x, x.shape[1:]), F.rms_norm(x, (6,))
F.group_norm(x.mT, 3), F.instance_norm(x.mT), F.normalize(x, dim=1), F.batch_norm(x.mT, None, None, training=True)
x / x.shape[1], x * x.shape[1] ** -0.5, x / math.sqrt(2 * x.shape[1] + 1), x + x.numel(), x * (0.1 * x.shape[0])
sorus.arange(x.shape[1]), sorus.arange(x.shape[1], 2 * x.shape[1] + 3, 2), sorus.linspace(0, 1, x.shape[1])
sorus.tensor(x.shape), sorus.eye(x.shape[1]), sorus.full((x.shape[0] * 2, 1), 3), x.new_zeros(x.shape[0], 0)
sorus.einsum("bnd,bmd->bnm", x, x), x[0].T @ x[0], x @ x[0, 0], sorus.baddbmm(x, x, x.mT @ x, beta=0.5, alpha=0.1)
sorus.addmm(x[0, 0], x[0], x[0, :6].T), (x * 9).long() @ (x * 9).long().mT
F.cross_entropy(x.flatten(0, 1), x.argmin(2).flatten(), ignore_index=2), F.mse_loss(x, x.flip(2))
F.cross_entropy(x.mT, x.argmin(2), x[0, 0].abs(), label_smoothing=0.1, reduction="none")
F.scaled_dot_product_attention(x, x, x, is_causal=True), F.scaled_dot_product_attention(x, x, x, x @ x.mT > 7)
F.scaled_dot_product_attention(x.mT[..., None], x.mT[:, :2, :, None], x.mT[:, 2:4, :, None], enable_gqa=True)
x.double().exp().float(), x.half() * 1e-3 + 1, (x.bfloat16() * 2).float(), (x * 99).to(sorus.int8) * 3, x.bool()
""".split("\n")[1:-1]

# Of x[b, 4, n, 9], and of its transpose.
IMAGE_EXPRESSIONS = """
F.conv2d(x, w[:, :4], w[:, 0, 0, 0], 2, 1), F.conv2d(x, w[:, :2, :2], None, 1, "same", 2, 2)
F.conv2d(x, w[:, :4, :2, :2], padding="same")
F.conv_transpose2d(x, w[:4], None, 2, 1, 1), F.conv_transpose2d(x, w[:4], None, (1, 3), groups=2, dilation=2)
F.conv1d(x[..., 0], w[:, :4, 0], stride=3, padding=2), F.conv_transpose1d(x[..., 0], w[:4, :, 0], stride=2)
F.conv2d(x.contiguous(memory_format=sorus.channels_last), w[:, :4]).relu().flatten(1)
F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool2d(x, 2, 1, dilation=2, return_indices=True)
F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 3, 2, 1, True, False)
F.max_pool1d(x[..., 0], 3, 2), F.avg_pool1d(x[..., 0], 3, 2), F.avg_pool2d(F.avg_pool2d(x, 2, ceil_mode=True), 2)
F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_max_pool2d(x, 1, return_indices=True)
F.interpolate(x, scale_factor=2), F.interpolate(x, scale_factor=1.5), F.interpolate(x, (40, 40), mode="nearest-exact")
F.interpolate(x, scale_factor=2, mode="bilinear"), F.interpolate(x, scale_factor=0.5, mode="bilinear")
F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True), F.interpolate(x, scale_factor=2, mode="bicubic")
F.interpolate(x, (11, 11), mode="bilinear"), F.interpolate(x[..., 0], 12, mode="linear")
F.interpolate(F.max_pool2d(x, 2), x.shape[2:], mode="bilinear") + x
F.conv3d(x[:, None], w[:, :1, None].repeat(1, 1, 2, 1, 1), padding="same"), F.conv3d(x[:, None], w[:2, None, :2])
F.conv_transpose3d(x[:, None], w[:1, :, None], w[0, :, 0, 0], 2), F.conv_transpose2d(x, w[:4], None, 2, 2, 3, 1, 4)
F.max_pool3d(x[:, None], 2), F.avg_pool3d(x[:, None], 2), F.interpolate(x[:, None], scale_factor=2, mode="trilinear")
F.grid_sample(x, F.affine_grid(x[:, 0, :2, :3], x.shape, False), align_corners=False) * 0.1
F.unfold(x, 3, padding=1, stride=2), F.unfold(x, 2, 2), F.interpolate(x, scale_factor=1.7)
F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[:, :, :6, :6], 3), F.local_response_norm(x, 3)
""".split("\n")[1:-1]

FIXED_IMAGE_EXPRESSIONS = """
F.interpolate(x, (3, 5), mode="bicubic", antialias=True), F.interpolate(x, scale_factor=0.7, mode="bilinear")
F.fold(F.unfold(x, 2), x.shape[2:], 2), F.avg_pool2d(x, 2, divisor_override=3)
F.adaptive_avg_pool2d(x, (4, 3)), F.adaptive_max_pool2d(x[:, :, :6, :6], 3), F.avg_pool2d(x.double(), 2)
""".split("\n")[1:-1]

WEIGHT = sorus.linspace(-1, 1, 6 * 6 * 9).sin().view(6, 6, 3, 3)


def function_of(expression):
    return eval(f"lambda x: ({expression})", globals() | {"w": WEIGHT})


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_sequences(expression):
    check(function_of(expression), (1, 7, 6))
    assert "If" not in ops_of(check(function_of(expression), ("b", "n", 6), sizes=SIZES, tolerance=1e-4))


@pytest.mark.parametrize("expression", IMAGE_EXPRESSIONS)
def test_images(expression):
    check(function_of(expression), (1, 4, 8, 9))
    assert "If" not in ops_of(check(function_of(expression), ("b", 4, "n", 9), sizes=SIZES))


@pytest.mark.parametrize("expression", FIXED_IMAGE_EXPRESSIONS)
def test_images_of_one_size(expression):
    check(function_of(expression), ("b", 4, 8, 9), sizes=SIZES)


UNARY = """neg abs square reciprocal floor ceil trunc round frac sign sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin
cos tan asin acos atan sinh cosh tanh asinh acosh atanh sinc sigmoid logit erf erfc isnan isinf isfinite signbit
logical_not nan_to_num relu"""
ACTIVATIONS = """elu selu celu gelu silu mish softplus softsign logsigmoid hardsigmoid hardswish hardshrink softshrink
hardtanh relu6 leaky_relu tanhshrink"""
BINARY = """add sub mul div floor_divide remainder fmod eq ne lt le gt ge isclose logical_and logical_or logical_xor
maximum minimum fmax fmin"""
REALS = sorus.tensor([-math.inf, -20, -2.5, -1, -0.5, -1e-6, 0, 1e-9, 0.3, 1, 1.5, 7, 30, math.inf, math.nan])


def check_all(functions, *args, **options):
    proto = export(lambda *args: [function(*args) for function in functions], args, **options)
    for function, found in zip(functions, runner(proto)(*args), strict=True):
        expected = function(*args).numpy()
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=3e-7, err_msg=str(function))


@pytest.mark.parametrize("opset", [14, 20])
def test_unary_formulas(opset):
    check_all([getattr(sorus, name) for name in UNARY.split()], REALS, opset_version=opset)
    activations = [getattr(F, name) for name in ACTIVATIONS.split()] + [lambda x: F.gelu(x, approximate="tanh")]
    check_all(activations, REALS[1:-2], opset_version=opset)


def test_small_arguments_keep_their_digits():
    x = sorus.tensor([1e-9, -3e-7, 2e-4])
    for found in runner(export(lambda x: (x.expm1(), x.log1p()), x))(x):
        np.testing.assert_allclose(found, x.numpy(), rtol=2e-4)


def test_binary_formulas():
    names = BINARY + " pow atan2 hypot copysign logaddexp xlogy heaviside"
    check_all([getattr(sorus, name) for name in names.split()], REALS[:, None], REALS)


@pytest.mark.parametrize("dtype", [sorus.int8, sorus.uint8, sorus.int32, sorus.int64])
def test_integer_formulas(dtype):
    names = BINARY + " bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
    functions = [getattr(sorus, name) for name in names.split()]
    functions += [lambda a, b: ~a, lambda a, b: a.relu() ** 2, lambda a, b: a.clamp(2, 9).sign(), lambda a, b: a + 0.5]
    a, b = sorus.tensor([[-100], [-7], [0], [5], [127]]), sorus.tensor([-3, -1, 1, 2, 5, 70])
    check_all(functions, a.to(dtype), b.to(dtype))


def test_bool_formulas():
    functions = [sorus.add, sorus.mul, sorus.eq, sorus.lt, sorus.maximum, sorus.bitwise_and, sorus.bitwise_xor]
    functions += [lambda a, b: ~a | b, lambda a, b: sorus.where(a, b, ~b), lambda a, b: b.masked_fill(b, False)]
    check_all(functions, sorus.tensor([[False], [True]]), sorus.tensor([False, True]), opset_version=14)


def test_strided_places_at_random():
    rng = np.random.default_rng(0)
    places = []
    while len(places) < 60:
        sizes, strides = rng.integers(1, 5, (2, rng.integers(1, 4))).tolist()
        strides = [stride * int(rng.choice([0, 1, 1, 5, 5, 20])) for stride in strides]
        if np.dot(np.array(sizes) - 1, strides) < 100:
            places.append((sizes, strides, int(rng.integers(20))))

    def function(x):
        results = []
        for place in places:
            y = x.permute(1, 2, 0) + 1
            view = y.as_strided(*place)
            results.append(view.clone())
            if sorus.arange(120).as_strided(*place).unique().numel() == view.numel():
                view.copy_(-results[-1])
                results.append(y)
        return results

    x = sorus.randn(6, 4, 5)
    assert_same(runner(export(function, x)), function, [x])
