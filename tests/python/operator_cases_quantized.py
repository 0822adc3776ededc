"""Cases of the quantized ONNX operators. Scales are powers of two, so that every result is exact."""

import numpy as np
from operator_cases import MICROSOFT, Case, cases, setting
from operator_cases_layers import windows

BYTES = (np.uint8, np.int8)


def scales(d, shape=(), least=-6, most=-3):
    return setting(2.0 ** d.integers(shape, least, most), np.float32)


def zeros(d, dtype, shape=()):
    return setting(d.array(shape, dtype), dtype)


def linear(d, op, blocks):
    x, dtype, axis = d.normal(3, 4, 5) * 4, d.one(*BYTES, np.uint16, np.int16), d.axis(3)
    block, shape = None, d.one([], [x.shape[axis]])
    if blocks and d.flag():
        block, shape = 2, list(x.shape)
        shape[axis] = (shape[axis] + 1) // 2
    x = x if op == "QuantizeLinear" else d.array(x.shape, dtype)
    return Case([x, scales(d, shape), d.maybe(zeros(d, dtype, shape))], 21, tolerance=0, axis=axis, block_size=block)


cases("QuantizeLinear DequantizeLinear")(lambda d, op: linear(d, op, blocks=True))
cases("QuantizeLinear DequantizeLinear", MICROSOFT)(lambda d, op: linear(d, op, blocks=False))


@cases("DynamicQuantizeLinear")
def dynamic(d, op):
    return Case([d.normal(4, 5) * d.one(0, 1, 9) + d.one(0, 5, -5)], outputs=3)


@cases("MatMulInteger QLinearMatMul")
def matmul(d, op):
    # With int8 on both sides ONNX Runtime's sums saturate on some processors, so NumPy is the judge.
    terms, left, right, columns = d.one(3, 300, 1100), d.one(*BYTES), d.one(*BYTES), d.one([], [4])
    a, b = d.array([*d.shape(0, 1), 3, terms], left), d.array([terms, 4], right)
    if op == "MatMulInteger":
        return Case([a, b, d.maybe(zeros(d, left)), d.maybe(zeros(d, right, columns))], oracle="reference")
    inputs = [a, scales(d), zeros(d, left), b, scales(d, columns), zeros(d, right, columns)]
    return Case([*inputs, scales(d, (), 0, 4), zeros(d, left)], oracle="reference")


@cases("ConvInteger QLinearConv")
def conv(d, op):
    kernel, options, size = windows(d, d.int(1, 2))
    group, channels, depth = d.int(1, 2), d.one([], [4]), d.one(1, 40, 40)
    x, weight = d.array([2, depth * group, *size], np.uint8), d.array([4, depth, *kernel], np.uint8)
    if op == "ConvInteger":
        return Case([x, weight, d.maybe(zeros(d, np.uint8)), d.maybe(zeros(d, np.uint8))], group=group, **options)
    inputs = [x, scales(d), zeros(d, np.uint8), weight, scales(d, channels), zeros(d, np.uint8)]
    inputs += [scales(d, (), 0, 4), zeros(d, np.uint8), d.maybe(d.integers([4], -9999, 9999, np.int32))]
    return Case(inputs, group=group, **options)


@cases("MatMulIntegerToFloat DynamicQuantizeMatMul", MICROSOFT)
def matmul_to_float(d, op):
    columns = d.one([], [4])
    b, scale, zero = d.array([9, 4], np.uint8), scales(d, columns), d.maybe(zeros(d, np.uint8, columns))
    if op == "DynamicQuantizeMatMul":
        return Case([d.normal(2, 3, 9), b, scale, zero, d.maybe(d.normal(4))])
    return Case(
        [d.array([2, 3, 9], np.uint8), b, scales(d), scale, d.maybe(zeros(d, np.uint8)), zero, d.maybe(d.normal(4))]
    )


@cases("QGemm", MICROSOFT)
def gemm(d, op):
    columns = d.one([], [4])
    inputs = [d.array([4, 4], np.uint8), scales(d), zeros(d, np.uint8), d.array([4, 4], np.uint8), scales(d, columns)]
    inputs += [zeros(d, np.uint8, columns), d.maybe(d.integers([4], -999, 999, np.int32))]
    inputs += d.one([], [scales(d, (), -2, 1), zeros(d, np.uint8)])
    return Case(inputs, transA=d.flag(), transB=d.flag(), alpha=d.maybe(0.5))


@cases("MatMulNBits", MICROSOFT)
def matmul_n_bits(d, op):
    bits, terms = d.one(2, 4, 4, 8), d.one(16, 40, 64)
    blocks = -(-terms // 16)
    packed = zeros(d, np.uint8, [3, -(-blocks * bits // 8)])
    points = d.one(None, packed, setting(d.integers([3, blocks], 0, 3), np.float32) if bits == 4 else packed)
    inputs = [d.normal(2, 2, terms), d.array([3, blocks, 2 * bits], np.uint8), scales(d, [3, blocks]), points, None]
    return Case([*inputs, d.maybe(d.normal(3))], K=terms, N=3, bits=bits, block_size=16)


@cases("QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearAveragePool QLinearGlobalAveragePool", MICROSOFT)
def pointwise(d, op):
    dtype = d.one(*BYTES)
    inputs = [d.array([2, 3, 3, 3], dtype), scales(d), zeros(d, dtype)]
    if op in ("QLinearAdd", "QLinearMul"):
        inputs += [d.array(d.one([3], [2, 3, 3, 3]), dtype), scales(d), zeros(d, dtype)]
    options = {"channels_last": d.flag() if "Pool" in op else None, "alpha": d.maybe(0.3) if "Relu" in op else None}
    if op == "QLinearAveragePool":
        options |= {"kernel_shape": [2, 2], "pads": d.maybe([0, 1, 1, 0]), "count_include_pad": d.flag()}
    # This scale keeps results away from ties, which ONNX Runtime rounds after adding the zero point.
    return Case([*inputs, setting(0.0731713, np.float32), zeros(d, dtype)], **options)


@cases("QLinearSoftmax", MICROSOFT)
def softmax(d, op):
    dtype = d.one(*BYTES)
    inputs = [d.array([2, 3, 4], dtype), scales(d), zeros(d, dtype), setting(1 / 256, np.float32)]
    case = Case([*inputs, setting(np.iinfo(dtype).min, dtype)], axis=d.maybe(d.axis(3)))
    case.attributes["opset"] = d.one(11, 13)
    return case


@cases("QLinearConcat", MICROSOFT)
def concat(d, op):
    parts = [(d.array([2, 3], np.uint8), scales(d), zeros(d, np.uint8)) for _ in range(d.one(2, 12))]
    return Case([scales(d), zeros(d, np.uint8), *(x for part in parts for x in part)], axis=d.axis(2))


@cases("GatherBlockQuantized", MICROSOFT)
def gather_blocks(d, op):
    bits = d.one(4, 8)
    inputs = [d.array([5, 6 * bits], np.uint8), d.integers(d.shape(1, 2), -5, 4), scales(d, [5, 3])]
    return Case([*inputs, d.maybe(zeros(d, np.uint8, [5, -(-3 * bits // 8)]))], bits=bits, block_size=16)
