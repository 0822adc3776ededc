"""Pointwise ops and activations: values, gradients, dtypes, in-place forms and errors."""

import itertools
import operator

import numpy as np
import pytest
import torch
from oracle import assert_same, check, check_raises, rand, randint, randn, tensors, to_numpy
from threads import assert_same_at_any_thread_count

import sorus

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
EDGES = np.array([0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2, 3, -3, 6, 30, -30, np.inf, -np.inf, np.nan], np.float32)


def named(name, *args, **kwargs):
    """The row that calls `name`; `F.` stands for `nn.functional.`."""
    find = operator.attrgetter(name.replace("F.", "nn.functional."))
    return lambda fw, *inputs: find(fw)(*inputs, *args, **kwargs)


def rows(names, **others):
    return {name: named(name) for name in names.split()} | others


# The rows of each table are differentiated on its interval.
ANYWHERE = rows(
    """abs neg positive square sign angle floor ceil trunc round frac exp exp2 expm1 sin cos atan sinh cosh tanh asinh
    sinc deg2rad rad2deg sigmoid erf erfc nan_to_num i0 real conj frexp special.erfcx special.ndtr special.log_ndtr
    special.i0e special.i1 special.i1e relu F.relu6 F.leaky_relu F.elu F.selu F.celu F.gelu F.silu F.mish F.softplus
    F.softsign F.logsigmoid F.hardtanh F.hardswish F.hardshrink F.softshrink F.tanhshrink""",
    round_decimals=named("round", decimals=1),
    round_tens=named("round", decimals=-1),
    gelu_tanh=named("F.gelu", approximate="tanh"),
    celu_alpha=named("F.celu", 0.7),
    softplus_beta=named("F.softplus", 2, 1.5),
    threshold=named("F.threshold", 0.5, -2),
    clamp=named("clamp", -0.5, 1),
    clamp_min=named("clamp_min", 0.5),
    clamp_max=named("clamp", max=1),
    nan_to_num_values=named("nan_to_num", 1, 2, 3),
)
POSITIVE = rows(
    "sqrt rsqrt log log2 log10 log1p reciprocal lgamma digamma special.entr",
    polygamma=lambda fw, x: fw.polygamma(2, x),
    power_of_number=lambda fw, x: 2.5**x,
    **{f"pow_{e}": named("pow", e) for e in (0, 1, 2, 3, 0.5, -0.5, -1.0, -2.0, 1.7)},
)
UNIT = rows("asin acos atanh tan erfinv logit special.ndtri", logit_eps=named("logit", 0.25))
ABOVE_ONE = rows("acosh", mvlgamma=named("mvlgamma", 3), zeta=lambda fw, x: fw.special.zeta(2.5, x))
UNARY = {
    name: (fn, low, high)
    for table, low, high in [(ANYWHERE, -7, 7), (POSITIVE, 0.2, 5), (UNIT, 0.05, 0.95), (ABOVE_ONE, 1.2, 5)]
    for name, fn in table.items()
}
PREDICATES = rows("isnan isinf isposinf isneginf isfinite isreal signbit logical_not")
BINARY = rows(
    """add sub rsub mul div true_divide remainder fmod pow float_power atan2 hypot logaddexp logaddexp2 xlogy copysign
    maximum minimum fmax fmin clamp_min clamp_max ldexp special.xlog1py""",
    add_alpha=named("add", alpha=2),
    sub_alpha=named("sub", alpha=3),
    div_floor=named("div", rounding_mode="floor"),
    div_trunc=named("div", rounding_mode="trunc"),
)
BINARY_WITHOUT_GRADIENT = rows(
    """eq ne lt le gt ge logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor bitwise_left_shift
    bitwise_right_shift gcd lcm floor_divide heaviside nextafter isclose"""
)
TERNARY = rows(
    "addcmul addcdiv lerp clamp",
    addcmul_value=named("addcmul", value=-0.5),
    addcdiv_value=named("addcdiv", value=3),
    lerp_number=lambda fw, a, b, c: a.lerp(b, 0.7),
    where=lambda fw, a, b, c: fw.where(c > 0, a, b),
    where_method=lambda fw, a, b, c: a.where(c > 0, 2.0),
    masked_fill=lambda fw, a, b, c: a.masked_fill(b > 0, -3.0),
    masked_fill_tensor=lambda fw, a, b, c: a.masked_fill(b > 0, c[0, 0]),
    prelu=lambda fw, a, b, c: fw.nn.functional.prelu(a, b),
    glu=lambda fw, a, b, c: fw.nn.functional.glu(a, 0),
)


def typed(fw, values, dtype):
    return fw.from_numpy(np.array(values)).to(getattr(fw, dtype))


def check_or_raises(fn, tol=None):
    """`fn(fw)` gives what PyTorch gives, or raises if PyTorch does."""
    try:
        expected = fn(torch)
    except RuntimeError:
        with pytest.raises(RuntimeError):
            fn(sorus)
    else:
        assert_same(fn(sorus), expected, tol)


@pytest.mark.kernels
@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    fn, low, high = UNARY[name]
    check(fn, rand(3, 19, low=low, high=high), tol=1e-4)
    check(fn, rand(7, low=low, high=high, dtype=np.float64), order=2, meta=False, tol=1e-8)


@pytest.mark.kernels
@pytest.mark.parametrize("name", [*ANYWHERE, *POSITIVE, *UNIT, *PREDICATES, "acosh"])
def test_unary_at_the_edges(name):
    fn = PREDICATES.get(name) or UNARY[name][0]
    # PyTorch's own kernels disagree with each other, or with the limit, at infinity for these.
    finite_only = name in {"F.gelu", "i0", "special.i1", "special.i0e", "special.i1e", "F.softshrink", "polygamma"}
    for dtype in ("float32", "float64"):
        check(fn, EDGES[:-3] if finite_only else EDGES, order=0, dtype=dtype, meta=False)


@pytest.mark.parametrize("name", [*UNARY, *PREDICATES])
def test_unary_dtypes(name):
    fn = PREDICATES.get(name) or UNARY[name][0]
    for dtype in ("int8", "int64"):
        check_or_raises(lambda fw, dtype=dtype: fn(fw, typed(fw, [2, 3, 4], dtype)))


@pytest.mark.parametrize(
    "name", ["abs", "relu", "F.relu6", "F.leaky_relu", "F.hardswish", "F.hardshrink", "F.elu", "clamp", "threshold"]
)
def test_gradients_at_kinks(name):
    check(UNARY[name][0], EDGES[:-3])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["exp", "sigmoid", "F.gelu", "F.silu", "F.relu6", "atan", "nan_to_num"])
def test_narrow_floats(name, dtype):
    check(UNARY[name][0], randn(5, 67), dtype=dtype)


def test_hardsigmoid():
    check(named("F.hardsigmoid"), EDGES[:-3])


@pytest.mark.kernels
@pytest.mark.parametrize("name", BINARY)
def test_binary(name):
    check(BINARY[name], rand(3, 1, 19, low=0.5, high=3), rand(4, 19, low=0.5, high=3))
    check(BINARY[name], rand(2, 3, low=0.5, high=3), rand(3, low=0.5, high=3), dtype="float64", order=2, meta=False)


@pytest.mark.kernels
@pytest.mark.parametrize("name", [*BINARY, *BINARY_WITHOUT_GRADIENT])
def test_binary_at_the_edges(name):
    fn = (BINARY | BINARY_WITHOUT_GRADIENT)[name]
    values = EDGES[:-3] if name == "ldexp" else EDGES
    for dtype in ("float32", "float64"):
        check_or_raises(lambda fw, t=dtype: fn(fw, typed(fw, values, t)[:, None], typed(fw, values, t)))
    for dtype in ("int8", "int64") if name == "ldexp" else ("uint8", "int8", "int64"):
        a, b = [[0], [1], [-1], [7], [-7], [100]], [1, -1, 2, -3, 7, 9]
        check_or_raises(lambda fw, t=dtype, a=a, b=b: fn(fw, typed(fw, a, t), typed(fw, b, t)))


@pytest.mark.parametrize(
    "name", ["maximum", "minimum", "fmax", "fmin", "clamp_min", "clamp_max", "pow", "atan2", "xlogy"]
)
def test_binary_gradients_at_ties_and_zeros(name):
    values = np.array([0, 1, 2], np.float32)
    check(BINARY[name], np.repeat(values, 3), np.tile(values, 3))


@pytest.mark.kernels
@pytest.mark.parametrize("name", TERNARY)
def test_ternary(name):
    check(TERNARY[name], randn(4, 19), randn(19), randn(4, 1), order=2, tol=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_nextafter_is_exact(dtype):
    values = [
        0.0,
        1.0,
        -1.0,
        2.0**-14,
        2.0**-24,
        2.0**-126,
        3.0,
        np.inf,
        -np.inf,
        float(torch.finfo(getattr(torch, dtype)).max),
    ]
    check_or_raises(lambda fw: fw.nextafter(typed(fw, values, dtype)[:, None], typed(fw, values, dtype)), tol=0)


@pytest.mark.parametrize("fn", [operator.add, operator.mul, operator.truediv, operator.lt, operator.and_])
def test_promotion(fn):
    def operands(fw):
        return [typed(fw, values, dtype) for values in ([1, 0, 3], 2) for dtype in DTYPES] + [True, 2, 2.5]

    for (a, x), (b, y) in itertools.product(zip(operands(sorus), operands(torch)), repeat=2):
        if isinstance(x, torch.Tensor) or isinstance(y, torch.Tensor):
            check_or_raises(lambda fw, ours=(a, b), theirs=(x, y): fn(*(ours if fw is sorus else theirs)))
            assert str(sorus.result_type(a, b)).split(".")[1] == str(torch.result_type(x, y)).split(".")[1]


def test_numbers_are_rounded_as_in_pytorch():
    for dtype in ("float16", "bfloat16", "float32"):
        check_or_raises(lambda fw, t=dtype: typed(fw, [0.1, 0.2], t) == 0.1)
    check_or_raises(lambda fw: typed(fw, [1e-3], "float16") * 1e6)
    check_or_raises(lambda fw: typed(fw, [2049], "int64") == typed(fw, [2048], "float16"))
    check_or_raises(lambda fw: typed(fw, [200], "uint8") + 100)
    check_or_raises(lambda fw: fw.where(typed(fw, [1, 0], "bool"), typed(fw, [1, 2], "float16"), -1e9))
    check_or_raises(lambda fw: typed(fw, [2**62 + 1], "int64") - 2**62)


OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name):
    plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    a, b = randint(1, 9, 2, 5), randint(1, 4, 5)
    check(lambda fw, x, y: (plain(x, y), plain(x, 3), plain(3, y)), a, b, order=0)
    check(lambda fw, x, y: (in_place(x, y), x), a.astype(np.float32) if name == "truediv" else a, b, order=0)


def test_unary_and_comparison_operators():
    check(lambda fw, x: (-x, +x, abs(x), ~x, ~(x > 0), x == 1, x != 1, x < 1, x <= 1, x > 1, x >= 1), randint(-3, 3, 9))


IN_PLACE = {
    "add_": lambda x, y: x.add_(y, alpha=2),
    "sub_": lambda x, y: x.sub_(y),
    "mul_": lambda x, y: x.mul_(y),
    "mul_ by itself": lambda x, y: x.mul_(x.clone()),
    "div_": lambda x, y: x.div_(y),
    "pow_": lambda x, y: x.pow_(3),
    "lerp_": lambda x, y: x.lerp_(y, 0.3),
    "addcmul_": lambda x, y: x.addcmul_(y, y, value=0.5),
    "addcdiv_": lambda x, y: x.addcdiv_(y, y + 5),
    "clamp_": lambda x, y: x.clamp_(-0.5, 0.5),
    "masked_fill_": lambda x, y: x.masked_fill_(y > 0, 2),
    "relu_": lambda x, y: x.relu_(),
    "exp_": lambda x, y: x.exp_(),
    "tanh_": lambda x, y: x.tanh_(),
    "sin_": lambda x, y: x.sin_(),
    "expm1_": lambda x, y: x.expm1_(),
    "hypot_": lambda x, y: x.hypot_(y),
    "atan2_": lambda x, y: x.atan2_(y),
    "lt_": lambda x, y: x.lt_(y),
    "in a view": lambda x, y: x[1:, ::2].mul_(y[::2]),
    "wider operand": lambda x, y: x.mul_(y.double()),
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place(name):
    def fn(fw, x, y):
        target = x * 1
        return IN_PLACE[name](target, y), target

    check(fn, randn(3, 7), randn(7), order=2, tol=1e-4)


@pytest.mark.parametrize("name", "relu relu6 leaky_relu elu selu celu silu mish hardtanh hardsigmoid hardswish".split())
def test_activations_in_place(name):
    def fn(fw, x):
        target = x * 3
        assert getattr(fw.nn.functional, name)(target, inplace=True) is target
        return target

    check(fn, randn(3, 7))


def test_only_needed_operands_are_saved():
    def fn(fw, x):
        hidden = x * 1
        result = hidden * x.detach().sin()
        hidden.add_(1)
        return result

    check(fn, randn(5))


def test_an_operand_may_be_the_target():
    check(lambda fw, x: x.mul_(x), randn(37), order=0)
    x = sorus.tensor([2.0, 3.0], requires_grad=True)
    y = x * 1
    y.mul_(y).sum().backward()
    assert x.grad.tolist() == [4.0, 6.0]


def test_out():
    check(lambda fw, x, out: (fw.add(x, 1, out=out), out), randn(3, 4), randn(3, 4, dtype=np.float64), order=0)


def test_where_without_values():
    check(lambda fw, x: (fw.where(x > 0), fw.where(x[0, 0] != 0)), randn(3, 4), order=0, meta=False, strides=False)


LAYOUTS = {
    "contiguous": lambda fw, x: x,
    "channels last": lambda fw, x: x.contiguous(memory_format=fw.channels_last),
    "permuted": lambda fw, x: x.permute(3, 0, 2, 1).contiguous().permute(1, 3, 2, 0),
    "gaps": lambda fw, x: fw.cat([x, x], 3)[..., ::2],
    "channel": lambda fw, x: x[0, :, :1, :1],
    "row": lambda fw, x: x[0, 0, 0],
    "expanded": lambda fw, x: x[:, :1].expand(x.shape),
    "one element": lambda fw, x: x[0, 0, 0, 0],
    "float64": lambda fw, x: x.double(),
    "bfloat16": lambda fw, x: x.bfloat16(),
}


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(2, 3, 1, 2), (2, 35, 17, 31), (1, 2, 3, 2500), (300, 2, 2, 3)])
def test_layouts(shape):
    def results(fw):
        x, y = tensors(fw, [randn(*shape), randn(*shape, seed=1)])
        lefts, rights = ([layout(fw, t) for layout in LAYOUTS.values()] for t in (x, y))
        return [a - b for a in lefts for b in rights] + [a > 0 for a in lefts] + [a.mul_(2) for a in lefts[1:4]]

    for ours, theirs in zip(results(sorus), results(torch)):
        assert_same(ours, theirs, strides=True, values=False)
        assert np.array_equal(to_numpy(ours), to_numpy(theirs)) or "bfloat16" in str(ours.dtype)


def test_empty_and_zero_dimensional():
    check(lambda fw, a, b: (a + b, a.exp(), b.sin(), fw.where(a > 0, a, b)), randn(2, 0, 3), randn())


def test_sizes_past_32_bits():
    column = sorus.empty(2**17, 1, device="meta")
    assert (column + column.t()).numel() == 2**34
    huge = sorus.empty(2**40, 1, device="meta")
    with pytest.raises(RuntimeError):
        huge + huge.t()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fmod_is_exact(dtype):
    divisors = np.exp(randn(4000, dtype=dtype) * 8)
    near_multiples = divisors * np.round(np.exp(rand(4000, high=22, dtype=dtype)))
    ours = sorus.fmod(sorus.from_numpy(near_multiples), sorus.from_numpy(divisors)).numpy()
    assert np.array_equal(ours, np.fmod(near_multiples, divisors))


def test_integer_division_does_not_trap():
    lowest = sorus.tensor([-(2**63)])
    assert (lowest // -1).item() == lowest.div(-1, rounding_mode="trunc").item() == -(2**63)
    assert (lowest % -1).item() == lowest.fmod(-1).item() == 0
    divisors = sorus.ones(100_000, dtype=sorus.int32)
    divisors[-1] = 0
    for fn in (sorus.floor_divide, sorus.remainder, sorus.fmod, lambda a, b: a.div(b, rounding_mode="trunc")):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            fn(divisors, divisors)


ERRORS = {
    "shapes": lambda fw, x: x + x[:, :2],
    "target grows": lambda fw, x: x[0].add_(x),
    "float into integer": lambda fw, x: x.long().add_(x),
    "true division in place": lambda fw, x: x.long().div_(2),
    "expanded target": lambda fw, x: x[0].expand(3, 3).add_(1),
    "partial overlap": lambda fw, x: x.view(-1)[1:].add_(x.view(-1)[:-1]),
    "leaf": lambda fw, x: x.requires_grad_().mul_(2),
    "saved result changed": lambda fw, x: x.requires_grad_().exp().add_(1).sum().backward(),
    "bool subtraction": lambda fw, x: 1 - (x > 0),
    "bool negation": lambda fw, x: -(x > 0),
    "bits of floats": lambda fw, x: x & x,
    "float alpha": lambda fw, x: x.long().add(1, alpha=0.5),
    "negative power": lambda fw, x: x.long() ** -1,
    "exponent overflows": lambda fw, x: x.to(fw.uint8) ** 256,
    "no bounds": lambda fw, x: x.clamp(),
    "bound overflows": lambda fw, x: x.to(fw.int8).clamp(max=1000),
    "float condition": lambda fw, x: fw.where(x, x, x),
    "float mask": lambda fw, x: x.masked_fill(x, 0),
    "fill overflows": lambda fw, x: x.half().masked_fill(x > 0, -1e9),
    "lerp dtypes": lambda fw, x: x.lerp(x.double(), 0.5),
    "integer addcdiv": lambda fw, x: x.addcdiv(x.long(), x.long()),
    "odd glu": lambda fw, x: fw.nn.functional.glu(x),
    "prelu channels": lambda fw, x: fw.prelu(x, x[0, :2]),
    "hardtanh bounds": lambda fw, x: fw.nn.functional.hardtanh(x, 1, -1),
    "softshrink lambda": lambda fw, x: fw.nn.functional.softshrink(x, -1),
    "celu alpha": lambda fw, x: fw.celu(x, 0),
    "rounding mode": lambda fw, x: x.div(2, rounding_mode="up"),
    "approximation": lambda fw, x: fw.nn.functional.gelu(x, approximate="fast"),
    "string operand": lambda fw, x: x + "1",
}


@pytest.mark.parametrize("name", ERRORS)
def test_errors(name):
    check_raises(ERRORS[name], randn(3, 3))


@pytest.mark.kernels
@pytest.mark.parametrize("name", "exp exp2 expm1 log log2 log10 log1p tanh sigmoid erf sin cos".split())
def test_vector_math_over_the_whole_range(name):
    """Within 3 ulp of float64, on bit patterns of every exponent."""
    bits = np.arange(0, 2**32, 2**14, dtype=np.uint32)
    x = np.concatenate([bits[::8], bits + randint(0, 2**14, len(bits), dtype=np.uint32)]).view(np.float32)
    ours = getattr(sorus, name)(sorus.from_numpy(x)).numpy()
    exact = getattr(torch, name)(torch.from_numpy(x).double())
    rounded = exact.float().numpy()
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(ours[~finite], rounded[~finite])
    ulp = np.maximum(np.spacing(np.abs(rounded[finite])).astype(np.float64), 1e-38 if name == "sigmoid" else 0)
    assert (np.abs(ours[finite] - exact.numpy()[finite]) / ulp).max() <= 3
    assert (np.signbit(ours) == np.signbit(rounded))[finite].all()


@pytest.mark.kernels
@pytest.mark.parametrize("name", "exp expm1 log log1p tanh sigmoid sin cos".split())
def test_float64_vector_math_over_the_whole_range(name):
    """Within 4 ulp of PyTorch, whose own error is up to one."""
    patterns = np.random.default_rng(0).integers(0, 2**64, 50_000, dtype=np.uint64).view(np.float64)
    moderate = [randn(20_000, dtype=np.float64) * scale for scale in (0.5, 10, 400, 1e8)]
    x = np.concatenate([patterns, *moderate, np.arange(2000) * (np.pi / 2), [-0.0, -1.0, np.inf, -np.inf, 5e-324]])
    ours = getattr(sorus, name)(sorus.from_numpy(x)).numpy()
    expected = getattr(torch, name)(torch.from_numpy(x)).numpy()
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(ours[~finite], expected[~finite])
    assert (np.abs(ours[finite] - expected[finite]) / np.spacing(np.abs(expected[finite]))).max() <= 4
    assert (np.signbit(ours) == np.signbit(expected))[finite].all()


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_rows_of_every_length_in_place(dtype):
    for length in range(1, 70):
        x, y = (randint(-(2**31), 2**31, 40, 70, seed=seed).astype(dtype) for seed in range(2))
        ours = sorus.tensor(x)
        ours[:, :length].mul_(sorus.from_numpy(y)[:, :1]).sub_(sorus.from_numpy(y)[0, :length])
        x[:, :length] = x[:, :length] * y[:, :1] - y[0, :length]
        np.testing.assert_array_equal(ours.numpy(), x)


@pytest.mark.kernels
def test_powers_are_rounded_from_float64():
    base, exponent = np.exp(randn(4000) * 3), randn(4000, seed=1) * 3
    ours = (sorus.from_numpy(base) ** sorus.from_numpy(exponent)).numpy()
    np.testing.assert_allclose(ours, base.astype(np.float64) ** exponent, rtol=7e-8, atol=1e-38)
    assert (sorus.tensor([3.0, -5.0, 10.0]) ** sorus.tensor([4.0, 5.0, 7.0])).tolist() == [81, -3125, 10**7]
    assert sorus.tensor([1.0, 1e3, 1e10]).log10().tolist() == [0, 3, 10]


@pytest.mark.kernels
def test_results_do_not_depend_on_threads_or_position():
    x = sorus.from_numpy(randn(301, 333) * 3)
    x[::7, 5] = 1e9
    assert_same_at_any_thread_count(lambda: [sorus.nn.functional.gelu(x).sin()])
    assert sorus.nn.functional.gelu(x.t().contiguous()).sin().t().equal(sorus.nn.functional.gelu(x).sin())


@pytest.mark.parametrize("shape", [(), (3,)], ids=str)
@pytest.mark.parametrize(
    "fn",
    [
        lambda fw, x: 70000.0**x,
        lambda fw, x: 1e-9**x,
        lambda fw, x: fw.lerp(x, x.detach(), 70000.0) / 1024,
        lambda fw, x: fw.lerp(x, x.detach(), 0.9999),
        lambda fw, x: fw.xlogy(x - 0.5, 1e-9),
    ],
)
def test_a_number_beside_float16_keeps_its_precision_in_the_gradient(fn, shape):
    ours = sorus.full(shape, 0.5, dtype=sorus.float16, requires_grad=True)
    exact = torch.full(shape, 0.5, dtype=torch.float64, requires_grad=True)
    fn(sorus, ours).sum().backward()
    fn(torch, exact).sum().backward()
    assert ours.grad.dtype == sorus.float16
    np.testing.assert_allclose(ours.grad.double().numpy(), exact.grad.numpy(), rtol=3e-3)
