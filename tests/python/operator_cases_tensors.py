"""Cases of the ONNX operators that work element by element, rearrange or reduce."""

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper
from operator_cases import MICROSOFT, Case, cases, setting

INTEGERS = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64)
FLOATS = (np.float32, np.float32, np.float64, np.float16)
INDICES = (np.int64, np.int32)
LARGEST = 2**63 - 1


def pair(d, dtype):
    shape = d.shape(least_size=0)
    return [d.array(d.broadcasting(shape), dtype), d.array(d.broadcasting(shape), dtype)]


@cases("Add Sub Mul Max Min Equal Less LessOrEqual Greater GreaterOrEqual")
def binary(d, op):
    return Case(pair(d, d.one(*INTEGERS, *FLOATS)), oracle="reference")


@cases("Div Mod")
def division(d, op):
    dtype, truncates = d.one(*INTEGERS, *FLOATS), d.flag()
    a, b = pair(d, dtype)
    if dtype in FLOATS:
        return Case([a, b], 28, oracle="reference", fmod=truncates if op == "Mod" else None)
    b = np.asarray(b >> d.integers(b.shape, 0, 8 * b.itemsize - 1, dtype) & ~dtype(1))
    b[b == 0] = 3

    def exact(x, y):
        quotient = abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)
        return quotient if op == "Div" else x - quotient * y if truncates else x % y

    def oracle(a, b):
        return [np.asarray(np.frompyfunc(exact, 2, 1)(a.astype(object), b.astype(object)), dtype)]

    return Case([a, b], oracle=oracle, fmod=truncates if op == "Mod" else None)


@cases("Pow")
def power(d, op):
    shape, base, exponent = d.shape(), d.one(np.float32, *INDICES), d.one(np.float32, np.float64, *INDICES)
    exponents = setting(d.integers(d.broadcasting(shape), 0, 3), exponent)
    return Case([np.asarray(d.normal(*d.broadcasting(shape)) * 4, base), exponents])


@cases("Sum Mean")
def variadic(d, op):
    shape = d.shape()
    return Case([d.normal(*d.broadcasting(shape)) for _ in range(d.int(1, 4))])


@cases("And Or Xor")
def logic(d, op):
    return Case(pair(d, bool))


@cases("BitwiseAnd BitwiseOr BitwiseXor BitwiseNot")
def bitwise(d, op):
    return Case(pair(d, d.one(*INTEGERS))[: 1 if op == "BitwiseNot" else 2], oracle="reference")


@cases("BitShift")
def bit_shift(d, op):
    x = d.array([4, 5], dtype := d.one(*INTEGERS))
    amounts = d.integers([5], -2, 8 * x.itemsize + 2).astype(dtype)
    return Case([x, amounts], 28, oracle="reference", direction=d.one("LEFT", "RIGHT"))


@cases("Not NonZero")
def of_truth(d, op):
    return Case([d.array(d.shape(1, least_size=0), bool)])


@cases("Where")
def where(d, op):
    shape, dtype = d.shape(), d.one(*INTEGERS, *FLOATS)
    return Case([d.array(d.broadcasting(shape), kind) for kind in (bool, dtype, dtype)], oracle="reference")


def with_specials(d):
    return np.concatenate([d.normal(9) * d.one(0.5, 3), np.array([0, 0.5, 1.5, np.inf, -np.inf, np.nan], np.float32)])


@cases("""Abs Neg Sign Round Floor Ceil Reciprocal Sqrt Exp Expm1 Log Log1p Erf Sin Cos Tan Asin Acos Atan Sinh Cosh
       Tanh Asinh Acosh Atanh Sigmoid Relu IsNaN Identity""")
def unary(d, op):
    if op in ("Abs", "Sign", "Identity") and d.flag():
        return Case([d.array([9], d.one(*INTEGERS))], oracle="reference")
    return Case([d.one(with_specials(d), d.uniform([3, 2], 0.1, 0.9) + (op == "Acosh"))], 29, oracle="reference")


@cases("IsInf")
def is_inf(d, op):
    return Case([with_specials(d)], detect_negative=d.flag(), detect_positive=d.flag())


@cases("Softsign Softplus HardSwish Mish LeakyRelu ThresholdedRelu Elu Celu HardSigmoid Selu Shrink Swish Gelu")
def activation(d, op):
    names = {"HardSigmoid": "alpha beta", "Selu": "alpha gamma", "Shrink": "bias lambd"}.get(op, "")
    names = "alpha" if op in ("LeakyRelu", "ThresholdedRelu", "Elu", "Celu", "Swish") else names
    attributes = {name: d.maybe(d.real(0.1, 2)) for name in names.split()}
    return Case([d.normal(3, 7) * 3], 24, approximate=d.maybe("tanh") if op == "Gelu" else None, **attributes)


@cases("Gelu BiasGelu FastGelu QuickGelu", MICROSOFT)
def fused_activation(d, op):
    bias = {"BiasGelu": d.normal(7), "FastGelu": d.maybe(d.normal(7))}.get(op)
    return Case([d.normal(2, 3, 7), bias], alpha=d.maybe(0.7) if op == "QuickGelu" else None)


@cases("GeGLU SwiGLU")
def gated(d, op):
    option = {"approximate": d.maybe("tanh")} if op == "GeGLU" else {"alpha": d.maybe(0.7)}
    return Case([d.normal(3, 4), d.normal(3, 4)], 29, oracle="reference", **option)


@cases("PRelu")
def prelu(d, op):
    shape = d.shape(1)
    return Case([d.normal(*shape), d.normal(*d.broadcasting(shape))])


@cases("Clip")
def clip(d, op):
    if d.int(0, 3) == 0:
        return Case([d.normal(3, 4)], 10, min=d.maybe(-0.5), max=d.maybe(0.25))
    dtype = d.one(np.float32, np.int8, np.uint32, np.int64, np.uint64)
    return Case([d.array([3, 4], dtype), *(d.maybe(setting(d.array([], dtype), dtype)) for _ in range(2))])


@cases("Softmax LogSoftmax Hardmax")
def softmax(d, op):
    shape = d.shape(2)
    return Case([d.normal(*shape)], d.one(11, 13), axis=d.maybe(d.axis(len(shape))))


@cases("Cast CastLike")
def cast(d, op):
    source, target = d.one(*INTEGERS, *FLOATS, bool), d.one(*INTEGERS, *FLOATS, bool)
    x = d.uniform([12], 0, 120).astype(source) if source in FLOATS else d.array([12], source)
    number = helper.np_dtype_to_tensor_dtype(np.dtype(target))
    inputs = [x] if op == "Cast" else [x, np.zeros(1, target)]
    return Case(inputs, oracle="reference", to=number if op == "Cast" else None)


@cases("BitCast")
def bit_cast(d, op):
    kinds = d.one((np.int8, np.uint8), (np.int16, np.uint16), (np.int32, np.uint32, np.float32), (np.int64, np.uint64))
    x, target = d.array([2, 3], d.one(*kinds)), np.dtype(d.one(*kinds))
    return Case([x], 26, oracle=lambda x: [x.view(target)], to=helper.np_dtype_to_tensor_dtype(target))


@cases("Shape Size")
def measure(d, op):
    bounds = {"start": d.maybe(d.int(-6, 6)), "end": d.maybe(d.int(-6, 6))} if op == "Shape" else {}
    return Case([d.normal(*d.shape(least_size=0))], **bounds)


@cases("Reshape")
def reshape(d, op):
    if d.int(0, 3) == 0:
        return Case([d.normal(0, 3), setting([3, 0, 2])], allowzero=1)
    a, b, c = d.ints(3, 1, 4)
    return Case([d.normal(a, b, c), setting(d.one([0, -1], [-1, 0, 1], [c, a * b], [-1], [0, 0, 0, 1]))])


@cases("Flatten")
def flatten(d, op):
    shape = d.shape(1, least_size=0)
    return Case([d.normal(*shape)], axis=d.maybe(d.int(-len(shape), len(shape))))


@cases("Squeeze Unsqueeze")
def squeeze(d, op):
    shape = d.shape(1, 5)
    axes = d.axes(len(shape))
    units = {axis % len(shape) for axis in axes}
    if op == "Squeeze":
        shape, axes = [1 if i in units else size for i, size in enumerate(shape)], d.maybe(axes)
    else:
        shape = [size for i, size in enumerate(shape) if i not in units]
    return d.one(Case([d.normal(*shape)], 11, axes=axes), Case([d.normal(*shape), setting(axes)]))


@cases("Transpose")
def transpose(d, op):
    shape = d.shape(1)
    return Case([d.normal(*shape)], perm=d.maybe(d.rng.permutation(len(shape)).tolist()))


@cases("Expand Tile")
def expand(d, op):
    shape = d.shape()
    if op == "Tile":
        return Case([d.normal(*shape), setting(d.ints(len(shape), 0, 3))], oracle="reference")
    return Case([d.normal(*d.broadcasting(shape)), setting(d.broadcasting(shape))])


@cases("DepthToSpace SpaceToDepth")
def blocks(d, op):
    size, (n, c, h, w) = d.int(1, 3), d.ints(4, 1, 3)
    x = d.normal(n, c * size * size, h, w) if op == "DepthToSpace" else d.normal(n, c, h * size, w * size)
    return Case([x], 28, oracle="reference", blocksize=size, mode=d.one(None, "DCR", "CRD"))


@cases("Slice")
def slices(d, op):
    x = d.normal(*d.ints(d.int(1, 3), 0, 7))
    axes = d.maybe(d.axes(x.ndim))
    count = len(axes) if axes else d.int(1, x.ndim)
    starts, ends = ([d.one(d.int(-9, 9), d.int(-3, 3), edge) for _ in range(count)] for edge in (LARGEST, -LARGEST - 1))
    if d.int(0, 5) == 0:
        return Case([x], 9, starts=ends, ends=starts, axes=axes and [axis % x.ndim for axis in axes])
    steps = d.maybe([d.one(1, 2, 3, -1, -1, -2, -5, 100) for _ in range(count)])
    if not steps or steps[0] > 0:
        starts[0], ends[0] = ends[0], starts[0]
    return Case([x, setting(starts), setting(ends), setting(axes), setting(steps)])


@cases("Split")
def split(d, op):
    shape, count = d.shape(1), d.int(1, 3)
    axis, sizes, form = d.axis(len(shape)), d.ints(count, 0, 3), d.int(0, 3)
    shape[axis] = [sum(sizes), sum(sizes), 2 * count, 3 * count - 1][form]
    inputs = [d.normal(*shape), setting(sizes) if form == 1 else None]
    options = [{"split": sizes}, {}, {}, {"num_outputs": count}][form]
    return Case(inputs, [11, 18, 13, 18][form], outputs=count, axis=axis, **options)


@cases("Concat")
def concat(d, op):
    shape, dtype = d.shape(1), d.one(np.float32, np.uint32, bool)
    axis = d.axis(len(shape))
    before, after = shape[: axis % len(shape)], shape[axis % len(shape) + 1 :]
    return Case([d.array([*before, d.int(0, 3), *after], dtype) for _ in range(d.int(1, 3))], axis=axis)


@cases("Pad")
def pad(d, op):
    dtype, mode = d.one(np.float32, np.int64), d.one(None, "constant", "reflect", "edge", "wrap")
    x = d.array(d.ints(d.int(1, 3), 5, 6), dtype)
    if dtype is np.float32 and mode != "wrap" and d.int(0, 3) == 0:
        return Case([x], 10, mode=mode, pads=d.ints(2 * x.ndim, 0, 3), value=d.maybe(1.5))
    axes = d.maybe(d.axes(x.ndim))
    pads = d.ints(2 * len(axes or x.shape), -1, 3 if mode == "reflect" else 8)
    if not mode and d.flag():
        pads[0], pads[len(pads) // 2] = -7, 4
    value = d.maybe(setting(d.array([], dtype), dtype))
    return Case([x, setting(pads), value, setting(axes)], oracle="reference", mode=mode)


@cases("CenterCropPad")
def center_crop_pad(d, op):
    x = d.normal(*d.ints(3, 1, 6))
    axes = d.maybe(d.axes(3))
    return Case([x, setting(d.ints(len(axes or x.shape), 1, 7))], axes=axes)


@cases("Trilu")
def trilu(d, op):
    return Case([d.normal(*d.shape(2, least_size=0)), d.maybe(d.integers([], -5, 5))], upper=d.flag())


@cases("Gather")
def gather(d, op):
    x = d.normal(*d.shape(1))
    size = x.shape[axis := d.axis(x.ndim)]
    indices = d.integers(d.shape(0, 2, 0), -size, size - 1, d.one(*INDICES))
    return Case([x, d.one(indices, setting(indices))], axis=axis)


@cases("GatherElements ScatterElements Scatter")
def elements(d, op):
    x = d.normal(*d.shape(1))
    size, shape = x.shape[axis := d.axis(x.ndim)], [d.int(1, size) for size in x.shape]
    shape[axis] = d.int(1, 5)
    indices = d.integers(shape, -size, size - 1, d.one(*INDICES))
    if op == "GatherElements":
        return Case([x, indices], axis=axis)
    if op == "Scatter" or d.int(0, 3) == 0:  # Without a reduction, no element may be named twice.
        distinct = d.normal(*x.shape).argsort(axis) - d.one(0, size)
        return Case([x, distinct, d.normal(*x.shape)], 10 if op == "Scatter" else 13, axis=axis)
    if d.int(0, 3) == 0:
        x, updates = (d.array(sizes, kind) for kind in [d.one(np.float32, np.int8)] for sizes in (x.shape, shape))
        return Case([x, indices, updates], 29, oracle="reference", axis=axis, reduction="mean")
    return Case([x, indices, d.normal(*shape)], axis=axis, reduction=d.one("add", "mul", "max", "min"))


@cases("GatherND ScatterND")
def by_tuples(d, op):
    x = d.normal(*d.shape(1))
    batch = d.int(0, x.ndim - 1) if op == "GatherND" else 0
    depth, shape = d.int(1, x.ndim - batch), [*x.shape[:batch], *d.shape(0, 2)]
    indices = np.stack([d.integers(shape, -size, size - 1) for size in x.shape[batch : batch + depth]], -1)
    if op == "GatherND":
        return Case([x, indices], batch_dims=batch)
    if not (reduction := d.one(None, None, "add", "mul", "max", "min")):
        indices = np.unique(indices.reshape(-1, depth) % x.shape[:depth], axis=0) - x.shape[:depth]
    return Case([x, indices, d.normal(*indices.shape[:-1], *x.shape[depth:])], reduction=reduction)


@cases("TensorScatter")
def tensor_scatter(d, op):
    mode, axis = d.one(None, "circular"), d.one(None, 1, -1)
    shape = [2, 5, 5, 5]
    shape[-2 if axis is None else axis] = 2
    inputs = [d.normal(2, 5, 5, 5), d.normal(*shape), d.maybe(d.integers([2], 0, 9 if mode else 3))]
    return Case(inputs, 24, oracle="reference", mode=mode, axis=axis)


@cases("ReverseSequence")
def reverse_sequence(d, op):
    x, time = d.normal(*d.shape(2)), d.int(0, 1)
    return Case([x, d.integers([x.shape[1 - time]], 1, x.shape[time])], time_axis=time, batch_axis=1 - time)


@cases("OneHot")
def one_hot(d, op):
    indices = d.integers(d.shape(1, 2), -6, 6)
    return Case([indices, setting(4), setting([-1, 2.5], np.float32)], axis=d.maybe(d.axis(indices.ndim + 1)))


@cases("TopK")
def top_k(d, op):
    x = d.one(d.normal(3, 4, 5), d.integers([3, 4, 5], 0, 2))
    if x.dtype == np.float32 and d.int(0, 3) == 0:
        return Case([x], 9, outputs=2, k=2)
    return Case([x, setting([d.int(0, 3)])], outputs=2, axis=d.maybe(d.axis(3)), largest=d.flag())


@cases("Compress")
def compress(d, op):
    return Case([d.normal(3, 4), d.array([d.int(0, 3)], bool)], axis=d.maybe(d.axis(2)))


@cases("Unique")
def unique(d, op):
    return Case([d.integers([5, 2, 2], 0, 1)], outputs=4, axis=d.maybe(d.axis(3)), sorted=d.flag())


@cases("ConstantOfShape")
def constant_of_shape(d, op):
    value = numpy_helper.from_array(d.array([1], d.one(*INTEGERS, *FLOATS, bool, ml_dtypes.bfloat16)))
    return Case([setting(d.shape(least_size=0))], oracle="reference", value=d.maybe(value))


@cases("Range")
def ranges(d, op):
    dtype = d.one(np.float32, np.int16, *INDICES)
    step = d.one(1, 2, -1, -3) / (4 if dtype is np.float32 else 1)
    return Case([setting(value, dtype) for value in (d.int(-9, 9), d.int(-9, 9), step)])


@cases("EyeLike")
def eye_like(d, op):
    return Case([d.normal(*d.shape(2, 2))], k=d.maybe(d.int(-5, 5)), dtype=d.one(None, 6, 11))


@cases("Dropout")
def dropout_off(d, op):
    ratio, training = d.one((0.5, False), (0.5, None), (None, None), (0, True))
    return Case([d.normal(2, 3), setting(ratio, np.float32), setting(training, bool)], outputs=d.int(1, 2))


@cases("""ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum
       ReduceLogSumExp""")
def reduce(d, op):
    shape = d.shape(op == "ReduceLogSumExp", least_size=1 if op == "ReduceMean" else d.one(0, 1, 1))
    x = d.uniform(shape, 0.1 if op == "ReduceLogSum" else -2, 2)
    if "Log" not in op and d.int(0, 2) == 0:
        x = d.integers(shape, -2, 2, np.int64 if op == "ReduceSumSquare" else d.one(*INDICES))
    axes, options = d.maybe(d.axes(x.ndim, 0)), {"oracle": "reference", "keepdims": d.flag()}
    if d.flag():
        return Case([x], 12, axes=axes or None, **options)
    return Case([x, setting(axes)], noop_with_empty_axes=d.flag(), **options)


@cases("ArgMax ArgMin")
def arg_extreme(d, op):
    x = d.integers(d.shape(1), 0, 2).astype(d.one(np.float32, np.int32))
    return Case([x], axis=d.maybe(d.axis(x.ndim)), keepdims=d.flag(), select_last_index=d.flag())


@cases("CumSum CumProd LogCumSumExp")
def scan(d, op):
    x = d.normal(*d.shape(1))
    if op == "LogCumSumExp":
        return Case([x], 29, oracle="reference", axis=d.maybe(d.axis(x.ndim)))
    x = d.one(x, (x * 2).astype(np.int32))
    return Case([x, setting(d.axis(x.ndim))], 26, oracle="reference", exclusive=d.flag(), reverse=d.flag())


@cases("Pack Unpack")
def pack(d, op):
    radix, size = d.one((2 ** d.int(1, 8), 1), (3, 5), (d.int(2, 200), d.int(1, 7)), (3, 39))
    options = (
        {"bits": radix.bit_length() - 1}
        if size == 1 and radix.bit_count() == 1
        else {"radix": radix, "group_size": size}
    )
    codes, axis = d.integers(d.ints(2, 0, 11), 0, radix - 1, np.uint8), d.axis(2)
    packing = Case([codes], 29, oracle="reference", axis=axis, output_type=d.one(None, 12), **options)
    packing.op = "Pack"
    if op == "Pack":
        return packing
    return Case(
        [packing.expected()[0], setting(codes.shape[axis])], 29, oracle=lambda *_: [codes], axis=axis, **options
    )
