"""Cases of the ONNX operators that networks are built of."""

import numpy as np
from operator_cases import MICROSOFT, Case, cases, setting

PADDINGS = (None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")


@cases("MatMul")
def matmul(d, op):
    batch, (m, k, n), dtype = d.shape(0, 2), d.ints(3, 1, 4), d.one(np.float32, np.float32, np.int32, np.uint32)
    a, b = d.one([k], [*d.broadcasting(batch), m, k]), d.one([k], [*d.broadcasting(batch), k, n])
    return Case([d.array(a, dtype), d.array(b, dtype)], oracle="reference")


@cases("FusedGemm", MICROSOFT)
@cases("Gemm")
def gemm(d, op):
    (m, k, n), turn_a, turn_b = d.ints(3, 1, 4), d.flag(), d.flag()
    options = {"transA": turn_a, "transB": turn_b, "alpha": d.maybe(0.5), "beta": d.one(None, None, 0.0, -2.0)}
    rows = [] if op == "FusedGemm" else d.one([], [], [2])
    inputs = [d.normal(*rows, *((k, m) if turn_a else (m, k))), d.normal(*((n, k) if turn_b else (k, n)))]
    inputs.append(d.maybe(d.normal(*d.broadcasting([m, n]))))
    if op == "FusedGemm":
        return Case(
            inputs, **options, **d.one({"activation": "Tanh"}, {"activation": "LeakyRelu", "activation_alpha": 0.2})
        )
    return Case(inputs, 29, oracle="reference", **options) if rows else Case(inputs, **options)


@cases("FusedMatMul", MICROSOFT)
def fused_matmul(d, op):
    flags = {name: d.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}
    return Case([d.normal(3, 3, 3, 3), d.normal(3, 3, 3, 3)], alpha=d.maybe(0.25), **flags)


@cases("Einsum")
def einsum(d, op):
    equation, *shapes = d.one(
        ("ij,jk", (2, 3), (3, 4)), ("...ii ->...i", (2, 3, 3)), ("bi, bj,j->ib", (2, 3), (2, 4), (4,))
    )
    return Case([d.normal(*shape) for shape in shapes], equation=equation)


@cases("GroupedMatMul")
def grouped_matmul(d, op):
    (m, k, n, picks), groups, turned = d.ints(4, 1, 3), d.int(1, 6), d.flag()
    weights = d.normal(groups, *((n, k) if turned else (k, n)))
    inputs = [d.normal(m, k), weights, d.integers([m, picks], 0, groups - 1), d.maybe(d.normal(groups, n))]
    return Case(inputs, 29, oracle="reference", transB=turned)


@cases("Det")
def det(d, op):
    size = d.int(1, 5)
    return Case([d.normal(*d.shape(0, 2), size, size)])


def windows(d, dims, dilates=True):
    """Attributes, and an input size that fits them."""
    kernel, auto_pad = d.ints(dims, 1, 3), d.one(*PADDINGS)
    pads = None if auto_pad else d.maybe([d.int(0, size - 1) for size in kernel * 2])
    dilations = d.maybe(d.ints(dims, 1, 2)) if dilates and not auto_pad else None
    strides = d.maybe([d.int(1, size if auto_pad else 3) for size in kernel])
    attributes = {"auto_pad": auto_pad, "pads": pads, "strides": strides, "dilations": dilations}
    return kernel, attributes, d.ints(dims, 5, 8)


@cases("FusedConv", MICROSOFT)
@cases("Conv")
def conv(d, op):
    kernel, options, size = windows(d, d.int(1, 3))
    group, ins, outs = d.ints(3, 1, 2)
    inputs = [d.normal(2, group * ins, *size), d.normal(group * outs, ins, *kernel), d.maybe(d.normal(group * outs))]
    if op == "FusedConv":
        options |= d.one({"activation": "Relu"}, {"activation": "Clip", "activation_params": [-0.5, 1.0]})
    elif options["auto_pad"]:  # ONNX Runtime refuses dilations here.
        options |= {"oracle": "reference", "dilations": d.ints(len(size), 1, 2)}
    return Case(inputs, group=group, kernel_shape=d.maybe(kernel), **options)


@cases("ConvTranspose")
def conv_transpose(d, op):
    kernel, options, size = windows(d, dims := d.int(1, 3))
    group, ins, outs = d.ints(3, 1, 2)
    strides, dilations = options["strides"] or [1] * dims, options["dilations"] or [1] * dims
    options["output_padding"] = d.maybe([d.int(0, stride - 1) for stride in strides])
    if not options["pads"] and options["auto_pad"] != "VALID" and d.flag():
        whole = [(n - 1) * s + (k - 1) * e + 1 for n, s, k, e in zip(size, strides, kernel, dilations, strict=True)]
        options["output_shape"] = [n - d.int(0, k - 1) for n, k in zip(whole, kernel, strict=True)]
    inputs = [d.normal(2, group * ins, *size), d.normal(group * ins, outs, *kernel), d.maybe(d.normal(group * outs))]
    return Case(inputs, group=group, **options)


@cases("Col2Im")
def col2im(d, op):
    dims = d.int(2, 3)
    block, image, pads = np.array(d.ints(dims, 1, 2)), np.array(d.ints(dims, 3, 5)), d.ints(2 * dims, 0, 1)
    strides, dilations = d.ints(dims, 1, 2), d.ints(dims, 1, 2)
    counts = (image + pads[:dims] + pads[dims:] - (block - 1) * dilations - 1) // strides + 1
    inputs = [d.normal(2, 2 * block.prod(), counts.prod()), setting(image), setting(block)]
    return Case(inputs, oracle="reference", pads=pads, strides=strides, dilations=dilations)


@cases("CausalConvWithState")
def causal_conv(d, op):
    taps, dilation = d.int(1, 3), d.int(1, 2)
    past = d.maybe(d.normal(2, 3, (taps - 1) * dilation))
    inputs = [d.normal(2, 3, d.int(0, 4)), d.normal(3, 1, taps), d.maybe(d.normal(3)), past]
    return Case(inputs, 29, outputs=2, oracle="reference", dilation=dilation, activation=d.maybe("silu"))


@cases("DeformConv")
def deform_conv(d, op):
    kernel, pads, strides, dilations = d.ints(2, 1, 2), d.ints(4, 0, 1), d.ints(2, 1, 2), d.ints(2, 1, 2)
    size = (np.array([5, 4]) + pads[:2] + pads[2:] - (np.array(kernel) - 1) * dilations - 1) // strides + 1
    group, offset_group = d.ints(2, 1, 2)
    taps = offset_group * kernel[0] * kernel[1]
    inputs = [d.normal(2, 4, 5, 4), d.normal(2, 4 // group, *kernel), d.normal(2, 2 * taps, *size)]
    inputs += [d.maybe(d.normal(2)), d.maybe(d.normal(2, taps, *size))]
    return Case(inputs, pads=pads, strides=strides, dilations=dilations, group=group, offset_group=offset_group)


@cases("MaxPool AveragePool LpPool")
def pool(d, op):
    kernel, options, size = windows(d, d.int(1, 3))
    x = d.normal(2, 2, *size)
    options["ceil_mode"] = d.flag()
    if op == "MaxPool":
        options |= {"outputs": d.int(1, 2), "storage_order": d.flag()}
        x = d.one(x, x, d.integers(x.shape, 1, 3, np.uint8))
    else:
        counts_pads = None if options["ceil_mode"] and options["dilations"] else d.flag()
        options |= {"count_include_pad": counts_pads} if op == "AveragePool" else {"p": d.one(None, 1, 3)}
    return Case([x], kernel_shape=kernel, **options)


@cases("MaxUnpool")
def max_unpool(d, op):
    indices, shape = d.rng.permutation(2 * 2 * 3 * 5)[:24].reshape(2, 2, 2, 3), d.maybe(setting([2, 2, 5, 6]))
    options = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": d.maybe([1, 0, 0, 1])}
    return Case([d.normal(2, 2, 2, 3), indices, shape], oracle="reference", **options)


@cases("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pool(d, op):
    return Case([d.normal(*d.shape(3, 5))], 21, p=d.one(None, 1, 3) if op == "GlobalLpPool" else None)


@cases("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_norm(d, op):
    x = d.normal(*d.ints(d.int(1, 3), 3, 5))
    axis = d.axis(x.ndim)
    shape = x.shape[axis:] if op.startswith("Simplified") else d.one(x.shape[axis:], d.broadcasting(x.shape))
    options = {
        "axis": axis,
        "epsilon": d.maybe(0.1),
        "oracle": "runtime" if op.startswith("Simplified") else "reference",
    }
    if op == "LayerNormalization":
        return Case([x, d.normal(*shape), d.maybe(d.normal(*shape))], outputs=d.int(1, 3), **options)
    return Case([x, d.normal(*shape)], **options)


@cases("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_layer_norm(d, op):
    biases = [d.maybe(d.normal(6)) for _ in range(1 if "Simplified" in op else 2)]
    inputs = [d.normal(2, 3, 6), d.normal(*d.one((2, 3), (1, 3)), 6), d.normal(6), *biases]
    return Case(inputs, outputs=d.one(1, [True, False, False, True]), epsilon=d.maybe(0.1))


@cases("EmbedLayerNormalization", MICROSOFT)
def embed_layer_norm(d, op):
    words, segments, places = (d.integers([2, 4], 0, 4, np.int32) for _ in range(3))
    segments, mask = d.maybe(segments), np.int32([[1, 1, 0, 0], [1, 1, 1, 1]])
    tables = [d.normal(5, 6), d.normal(5, 6), None if segments is None else d.normal(5, 6)]
    return Case(
        [words, segments, *tables, d.normal(6), d.normal(6), d.maybe(mask), d.maybe(places)], outputs=d.int(2, 3)
    )


@cases("BatchNormalization")
def batch_norm(d, op):
    x = d.normal(4, 3, *d.shape(0, 3))
    inputs = [x, d.normal(3), d.normal(3), *(setting(d.uniform([3], 0.5, 2), np.float32) for _ in range(2))]
    if d.flag():
        return Case(inputs, outputs=3, oracle="reference", training_mode=1, momentum=d.maybe(0.5))
    return Case(inputs, d.one(11, 15), epsilon=d.maybe(0.1))


@cases("InstanceNormalization GroupNormalization")
def group_norm(d, op):
    x, groups = d.normal(d.int(1, 2), 6, *d.shape(1, 3)), d.one(1, 2, 3) if op == "GroupNormalization" else None
    opset = d.one(18, 21) if groups else 21
    count = groups if opset == 18 else 6

    def by_groups(x, scale, bias):
        rows = x.reshape(len(x), groups, -1)
        normal = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + np.float32(0.01))
        return [(normal * scale[:, None] + bias[:, None]).reshape(x.shape)]

    oracle = by_groups if opset == 18 else "runtime"
    return Case([x, d.normal(count), d.normal(count)], opset, oracle=oracle, num_groups=groups, epsilon=0.01)


@cases("LRN")
def lrn(d, op):
    size = d.one(1, 2, 3, 4, 13)

    def by_definition(x):
        sums = [np.square(x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1]).sum(1) for c in range(5)]
        return [x / (2 + 0.5 / size * np.stack(sums, 1)) ** 0.75]

    return Case([d.normal(2, 5, 3, 2)], oracle="runtime" if size % 2 else by_definition, size=size, alpha=0.5, bias=2.0)


@cases("LpNormalization")
def lp_normalization(d, op):
    return Case([d.normal(3, 4, 2) * d.one(1, 1, 1, 0)], p=d.one(None, 1), axis=d.maybe(d.axis(3)))


@cases("MeanVarianceNormalization")
def mean_variance(d, op):
    return Case([d.normal(4, 3, 4, 5)], 29, oracle="reference", axes=d.maybe(d.axes(4)), epsilon=d.maybe(0.1))


@cases("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d, op):
    rest, ignored = d.shape(0, 3), d.one(None, 1, -1)
    targets = d.integers([5, *rest], min(ignored or 0, 0), 3, d.one(np.int64, np.int32))
    targets[0] = 0
    inputs = [d.normal(5, 4, *rest), targets, d.maybe(setting(d.uniform([4], 0.5, 2), np.float32))]
    options = {"ignore_index": ignored, "reduction": d.one(None, "none", "sum")}
    return Case(inputs, outputs=d.int(1, 2) if op.startswith("Softmax") else 1, oracle="reference", **options)


@cases("Resize")
def resize(d, op):
    x, mode = d.normal(2, 2, *d.ints(d.int(1, 3), 1, 6)), d.one(None, "linear", "cubic")
    coordinates = d.one(
        None, "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"
    )
    axes = d.one(list(range(2, x.ndim)), d.axes(x.ndim), None)
    count = len(axes or x.shape)
    options = {"mode": mode, "coordinate_transformation_mode": coordinates, "axes": axes}
    if mode:
        options |= {
            "antialias": d.one(None, None, 1),
            "exclude_outside": d.one(None, None, 1),
            "cubic_coeff_a": d.maybe(-0.5),
        }
    else:
        options["nearest_mode"] = d.one(None, "round_prefer_ceil", "floor", "ceil")
    region = None
    if coordinates == "tf_crop_and_resize":
        region = setting(
            [d.one(0, 0.25, -0.25) for _ in range(count)] + [d.one(1, 0.75, 1.25) for _ in range(count)], np.float32
        )
        options["extrapolation_value"] = d.maybe(7.0)
    if d.flag():
        scales = [d.one(1, 2, 2, 4, 1.5, 0.5, 0.75) for _ in range(count)]
        return Case([x, region, setting(scales, np.float32)], oracle="reference", **options)
    # Without powers of two, the reference's rounding would settle the ties of the nearest mode.
    sizes = d.ints(count, 1, 7) if mode else [x.shape[axis] * d.one(1, 2, 4) for axis in axes or range(count)]
    policy = d.one(None, None, "not_larger", "not_smaller")
    return Case([x, region, None, setting(sizes)], oracle="reference", keep_aspect_ratio_policy=policy, **options)


@cases("Upsample")
def upsample(d, op):
    x, scales, mode = d.normal(1, 2, 3, 4), [1.0, 1.0, d.one(2.0, 3.0, 1.5), d.one(1.0, 2.5)], d.maybe("linear")
    return d.one(Case([x], 7, mode=mode, scales=scales), Case([x, setting(scales, np.float32)], 9, mode=mode))


@cases("GridSample")
def grid_sample(d, op):
    dims, opset = d.one((2, 16), (2, 20), (3, 20))
    mode = d.one(None, "nearest", *{16: ["bilinear", "bicubic"], 20: ["linear", "cubic"][: 4 - dims]}[opset])
    inputs = [d.normal(2, 2, *d.ints(dims, 2, 4)), d.uniform([2, *d.ints(dims, 1, 3), dims], -1.4, 1.4)]
    return Case(inputs, opset, mode=mode, padding_mode=d.one(None, "border", "reflection"), align_corners=d.flag())


@cases("AffineGrid")
def affine_grid(d, op):
    dims = d.int(2, 3)
    return Case([d.normal(2, dims, dims + 1), setting([2, 3, *d.ints(dims, 2, 4)])], align_corners=d.flag())


@cases("RoiAlign")
def roi_align(d, op):
    count, opset = d.int(0, 4), d.one(11, 16)
    corners = d.uniform([count, 2], -2, 6)
    rois = np.concatenate([corners, corners + d.uniform([count, 2], 0.1, 6)], 1)
    options = {
        "mode": d.maybe("max"),
        "output_height": d.maybe(2),
        "output_width": d.maybe(3),
        "spatial_scale": d.maybe(0.5),
    }
    options["coordinate_transformation_mode"] = d.maybe("output_half_pixel") if opset == 16 else None
    return Case([d.normal(2, 3, 7, 8), rois, d.integers([count], 0, 1)], opset, sampling_ratio=d.int(0, 2), **options)


@cases("NonMaxSuppression")
def non_max_suppression(d, op):
    limits = [setting([d.int(0, 9)]), d.maybe(setting([0.2], np.float32)), d.maybe(setting([1], np.float32))]
    scores = d.integers([2, 3, 12], 0, 5).astype(np.float32)
    return Case([d.uniform([2, 12, 4], 0, 1), scores, *limits], center_point_box=d.flag())


@cases("RNN GRU LSTM")
def recurrent(d, op):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[op]
    direction, (steps, batch, features, size) = d.one(None, "reverse", "bidirectional"), d.ints(4, 1, 4)
    count = 2 if direction == "bidirectional" else 1
    options = {"direction": direction, "hidden_size": size, "linear_before_reset": d.flag() if op == "GRU" else None}
    inputs = [d.normal(steps, batch, features), d.normal(count, gates * size, features) / 2]
    inputs += [d.normal(count, gates * size, size) / 2, d.maybe(d.normal(count, 2 * gates * size)), None]
    inputs += [d.maybe(d.normal(count, batch, size)) for _ in range(1 + (op == "LSTM"))]
    form = d.int(0, 4)
    if form == 1:
        lengths = d.integers([batch], 1, steps, np.int32)
        inputs[4] = d.one(lengths, setting(lengths, np.int32))
    elif form == 2:
        names = [d.one("Tanh", "Sigmoid", "Softsign", "HardSigmoid", "Relu") for _ in range(count * functions)]
        hard = names.count("HardSigmoid")
        options |= {"activations": names, "clip": d.maybe(0.8)}
        options |= {"activation_alpha": [0.3] * len(names), "activation_beta": [0.4] * len(names)} if hard else {}
    elif form == 3 and op == "LSTM":
        inputs.append(d.maybe(d.normal(count, 3 * size)))
        options["input_forget"] = d.flag()
    case = Case(inputs, outputs=[d.one(True, False), True, True][: 2 + (op == "LSTM")], **options)
    if d.int(0, 3):
        return case
    case.op = op  # ONNX Runtime lacks the other layout, so it gets the same node with the batch second.
    expected = [y.transpose(2, 0, 1, 3) if y.ndim == 4 else y.swapaxes(0, 1) for y in case.expected()]
    turned = [x.swapaxes(0, 1) if i in (0, 5, 6) and x is not None else x for i, x in enumerate(inputs)]
    return Case(turned, outputs=case.wanted, oracle=lambda *_: expected, layout=1, **options)


@cases("DFT")
def dft(d, op):
    inverse, onesided, axis = d.flag(), d.flag(), d.one(0, 1, -2)
    parts = (2 if inverse else 1) if onesided else d.int(1, 2)
    x, length = d.normal(3, d.one(5, 8, 131, 360), parts), d.maybe(setting(d.one(3, 8, 400)))
    options = {"oracle": "reference", "inverse": inverse, "onesided": onesided}
    return d.one(Case([x, length], 17, axis=axis, **options), Case([x, length, setting(axis)], **options))


@cases("STFT")
def stft(d, op):
    onesided, window = d.flag(), d.maybe(setting(d.normal(8), np.float32))
    x = d.normal(2, 30, d.int(1, 2) if onesided == 0 else 1)
    return Case([x, setting(d.int(1, 9)), window, setting(8)], oracle="reference", onesided=onesided)


@cases("HannWindow HammingWindow BlackmanWindow")
def window(d, op):
    opset = d.one(17, 29)
    options = {"alpha": d.maybe(0.6), "beta": d.maybe(0.3)} if (op, opset) == ("HammingWindow", 29) else {}
    return Case([setting(d.int(2, 12))], opset, oracle="reference", periodic=d.flag(), **options)


@cases("MelWeightMatrix")
def mel_weights(d, op):
    edges = [setting(d.real(0, 300), np.float32), setting(d.real(2000, 4000), np.float32)]
    return Case([setting(d.int(1, 20)), setting(d.one(16, 64, 401)), setting(8192), *edges])
