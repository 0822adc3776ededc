"""Each layer against PyTorch's, with shared weights: outputs, gradients, buffers, keys and `repr`."""

import math
import pickle

import numpy as np
import pytest
import torch
from oracle import assert_same, check, check_raises, flatten, rand, randint, randn, tensors

import sorus
from sorus import nn

VECTORS, SIGNAL, IMAGE, VOLUME = randn(5, 4), randn(2, 4, 7), randn(2, 4, 6, 5), randn(2, 4, 3, 3, 3)
OTHER, CLASSES, SIGNS = randn(5, 4, seed=1), randint(0, 4, 5), np.sign(randn(5))
TARGET, SOURCE = randn(5, 3, 8), randn(6, 3, 8, seed=1)


def with_weights(ours, theirs):
    """Gives both modules the same random parameters."""
    state = theirs.state_dict()
    assert [(key, tuple(x.shape)) for key, x in ours.state_dict().items()] == [(k, x.shape) for k, x in state.items()]
    for seed, (key, param) in enumerate(theirs.named_parameters()):
        state[key].copy_(torch.from_numpy(randn(*param.shape, seed=seed) * 0.4))
    ours.load_state_dict({key: sorus.from_numpy(value.numpy()) for key, value in state.items()})
    return ours, theirs


def results(fw, module, call, inputs):
    args = tensors(fw, inputs, grad=True)
    outputs = flatten(call(fw, module, *args))
    roots = [x for x in outputs if getattr(x, "requires_grad", False)]
    sum((x * fw.from_numpy(rand(*x.shape))).sum() for x in roots).backward()
    grads = [x.grad for x in [*args, *module.parameters()] if isinstance(x, fw.Tensor)]
    return outputs, grads, list(module.buffers())


def compare(make, *inputs, call=lambda fw, module, *args: module(*args), modes=(True,), same_repr=True):
    ours, theirs = with_weights(make(sorus), make(torch))
    if same_repr:
        assert repr(ours) == repr(theirs).replace("NonDynamicallyQuantizableLinear", "Linear")
    ours = pickle.loads(pickle.dumps(ours))
    for training in modes:
        expected = results(torch, theirs.train(training), call, inputs)
        assert_same(results(sorus, ours.train(training), call, inputs), expected, tol=1e-4)


def row(name, *args, on=(VECTORS,), same_repr=True, **kwargs):
    return pytest.param(lambda fw: getattr(fw.nn, name)(*args, **kwargs), on, same_repr, id=name)


PLAIN_ACTIVATIONS = """Identity ReLU ReLU6 SELU SiLU Mish Hardsigmoid Hardswish ELU CELU Hardshrink Softshrink Sigmoid
Tanh LogSigmoid Softsign Tanhshrink LeakyReLU Hardtanh Softplus GLU GELU PReLU""".split()
PLAIN_LOSSES = "L1Loss MSELoss SmoothL1Loss HuberLoss PoissonNLLLoss MultiLabelSoftMarginLoss".split()
LAYERS = [
    *map(row, PLAIN_ACTIVATIONS),
    *(row(name, 0) for name in ("Softmax", "LogSoftmax", "Softmin")),
    *(row(name, 0.3) for name in ("ELU", "CELU", "LeakyReLU", "Hardshrink", "Softshrink", "Softplus")),
    row("GELU", "tanh"),
    row("Threshold", 0.1, 2.0),
    row("PReLU", 4),
    row("Softmax2d", on=[IMAGE]),
    row("Linear", 4, 3),
    row("Linear", 7, 3, bias=False, on=[SIGNAL]),
    row("Bilinear", 4, 4, 3, on=[VECTORS, OTHER]),
    row("Flatten", on=[IMAGE]),
    row("Unflatten", 1, (2, 2)),
    row("Conv1d", 4, 6, 3, 2, 1, groups=2, on=[SIGNAL]),
    row("Conv1d", 4, 2, 4, padding="same", padding_mode="circular", on=[SIGNAL[0]]),
    row("Conv2d", 4, 3, (3, 2), padding=(0, 1), dilation=2, bias=False, on=[IMAGE]),
    row("Conv2d", 4, 3, 3, padding="same", on=[IMAGE]),
    row("Conv2d", 4, 3, 3, padding=(2, 1), padding_mode="reflect", on=[IMAGE]),
    row("Conv2d", 4, 3, (2, 3), padding="same", padding_mode="replicate", on=[IMAGE]),
    row("ConvTranspose1d", 4, 6, 3, 2, 1, 1, 2, on=[SIGNAL]),
    row("ConvTranspose2d", 4, 3, (3, 2), (2, 1), dilation=2, on=[IMAGE]),
    row("BatchNorm1d", 4),
    row("BatchNorm1d", 4, momentum=None, affine=False, on=[SIGNAL]),
    row("BatchNorm2d", 4, track_running_stats=False, bias=False, on=[IMAGE]),
    row("BatchNorm3d", 4, momentum=0.5, on=[VOLUME]),
    row("InstanceNorm1d", 4, on=[SIGNAL[0]]),
    row("InstanceNorm2d", 4, affine=True, track_running_stats=True, on=[IMAGE]),
    row("LayerNorm", (6, 5), on=[IMAGE]),
    row("LayerNorm", 4, bias=False),
    row("RMSNorm", 4),
    row("GroupNorm", 2, 4, on=[IMAGE]),
    row("LocalResponseNorm", 3, on=[IMAGE]),
    row("Embedding", 4, 3, padding_idx=-1, on=[CLASSES]),
    row("Embedding", 4, 3, max_norm=0.5, scale_grad_by_freq=True, on=[CLASSES]),
    row("MaxPool1d", 2, on=[SIGNAL]),
    row("MaxPool2d", 3, 2, 1, ceil_mode=True, return_indices=True, on=[IMAGE], same_repr=False),
    row("AvgPool1d", 3, 2, 1, on=[SIGNAL]),
    row("AvgPool2d", 3, 2, 1, count_include_pad=False, on=[IMAGE], same_repr=False),
    row("LPPool1d", 2, 3, on=[SIGNAL]),
    row("LPPool2d", 2, 2, 1, on=[IMAGE]),
    row("AdaptiveAvgPool1d", 3, on=[SIGNAL]),
    row("AdaptiveAvgPool2d", (None, 2), on=[IMAGE]),
    row("AdaptiveMaxPool1d", 3, on=[SIGNAL]),
    row("AdaptiveMaxPool2d", (4, None), on=[IMAGE]),
    *(
        row(f"{kind}Pad{dims}d", 1, on=[x])
        for kind in ("Zero", "Reflection", "Replication", "Circular")
        for dims, x in enumerate((SIGNAL, IMAGE, VOLUME), 1)
    ),
    row("ConstantPad2d", (1, 0, 2, 1), 3.5, on=[IMAGE]),
    row("Upsample", scale_factor=2, on=[IMAGE]),
    row("Upsample", (7, 9), mode="bilinear", on=[IMAGE]),
    row("UpsamplingBilinear2d", scale_factor=(2, 1.5), on=[IMAGE]),
    row("PixelShuffle", 2, on=[IMAGE]),
    row("PixelUnshuffle", 2, on=[IMAGE[..., :4]]),
    row("ChannelShuffle", 2, on=[IMAGE]),
    row("Unfold", 2, padding=1, on=[IMAGE]),
    row("Fold", (2, 8), 2, on=[SIGNAL]),
    row("CosineSimilarity", on=[VECTORS, OTHER]),
    row("PairwiseDistance", 1, on=[VECTORS, OTHER]),
    *(row(name, reduction="none", on=[VECTORS, OTHER]) for name in PLAIN_LOSSES),
    row("CrossEntropyLoss", ignore_index=1, label_smoothing=0.1, on=[VECTORS, CLASSES]),
    row("NLLLoss", reduction="sum", on=[VECTORS, CLASSES]),
    row("SoftMarginLoss", on=[randn(5, seed=2), SIGNS.astype(np.int64)]),
    row("BCELoss", on=[rand(5, 4), rand(5, 4, seed=1)]),
    row("BCEWithLogitsLoss", on=[VECTORS, rand(5, 4)]),
    row("KLDivLoss", reduction="batchmean", log_target=True, on=[VECTORS, OTHER]),
    row("GaussianNLLLoss", full=True, on=[VECTORS, OTHER, rand(5, 4, low=0.5)]),
    row("HingeEmbeddingLoss", 0.5, on=[randn(5, seed=2), SIGNS.astype(np.int64)]),
    row("MarginRankingLoss", 0.5, on=[VECTORS[:, 0], OTHER[:, 0], SIGNS]),
    row("CosineEmbeddingLoss", 0.1, on=[VECTORS, OTHER, SIGNS.astype(np.int64)]),
    row("TripletMarginLoss", swap=True, on=[VECTORS, OTHER, randn(5, 4, seed=2)]),
    row("TripletMarginWithDistanceLoss", swap=True, on=[VECTORS, OTHER, randn(5, 4, seed=2)]),
    row("MultiMarginLoss", 2, 0.5, on=[VECTORS, CLASSES]),
    row("RNN", 8, 4, 2, "relu", on=[TARGET]),
    row("RNN", 8, 4, bias=False, on=[TARGET, randn(1, 3, 4)]),
    row("GRU", 8, 4, 2, batch_first=True, bidirectional=True, on=[TARGET, randn(4, 5, 4)]),
    row("GRU", 8, 4, on=[TARGET[0], randn(1, 4)]),
    row("LSTM", 8, 4, 2, bidirectional=True, proj_size=3, on=[TARGET]),
    row("RNNCell", 4, 3, nonlinearity="relu"),
    row("GRUCell", 4, 3, on=[VECTORS[0], randn(3)]),
    row("LSTMCell", 4, 3, bias=False),
    row("TransformerEncoderLayer", 8, 2, 12, 0.0, "gelu", batch_first=True, norm_first=True, on=[TARGET]),
    row("TransformerDecoderLayer", 8, 2, 12, 0.0, bias=False, on=[TARGET, SOURCE]),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("make", "inputs", "same_repr"), LAYERS)
def test_layer(make, inputs, same_repr):
    compare(make, *inputs, modes=(True, True, False), same_repr=same_repr)


def test_loss_weights_are_buffers():
    compare(lambda fw: fw.nn.CrossEntropyLoss(fw.from_numpy(rand(4))), VECTORS, CLASSES)
    compare(lambda fw: fw.nn.BCEWithLogitsLoss(pos_weight=fw.from_numpy(rand(4))), VECTORS, rand(5, 4))


def test_transposed_convolution_reaches_an_output_size():
    make = lambda fw: fw.nn.ConvTranspose2d(4, 2, 3, 2, 1)
    compare(make, IMAGE, call=lambda fw, module, x: module(x, output_size=(2, 2, 12, 9)))
    check_raises(lambda fw, x: make(fw)(x, output_size=(13, 9)), IMAGE)


@pytest.mark.parametrize("name", ["Dropout", "Dropout2d", "AlphaDropout", "FeatureAlphaDropout", "RReLU"])
def test_random_layers_are_random_only_in_training(name):
    compare(lambda fw: getattr(fw.nn, name)(), IMAGE, modes=[False])
    layer, x = getattr(nn, name)(), -sorus.ones(8, 8, 2, 2)
    assert not sorus.equal(layer(x), layer(x))


def test_recurrent_dropout_applies_only_in_training():
    compare(lambda fw: fw.nn.GRU(8, 4, 2, dropout=0.5), TARGET, modes=[False])
    layer, x = nn.GRU(8, 4, 2, dropout=0.5), sorus.from_numpy(TARGET)
    assert not sorus.equal(layer(x)[0], layer(x)[0])


@pytest.mark.parametrize("lengths", [[5, 4, 1], [2, 4, 3]])
def test_packed_sequences(lengths):
    def call(fw, module, x, h, c):
        packed = fw.nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=lengths[0] == 5)
        output, state = module(packed, (h, c))
        return output, fw.nn.utils.rnn.pad_packed_sequence(output, True, -1.0, total_length=6), state

    compare(lambda fw: fw.nn.LSTM(8, 4, 2, bidirectional=True), TARGET, randn(4, 3, 4), rand(4, 3, 4), call=call)


def test_lists_of_sequences():
    parts = randn(2, 3), randn(4, 3), randn(1, 3)
    options = {"strides": False, "meta": False}
    check(lambda fw, *xs: fw.nn.utils.rnn.pad_sequence(xs, True, 7.0), *parts, **options)
    check(lambda fw, *xs: fw.nn.utils.rnn.pad_sequence(xs, padding_side="left"), *parts, **options)
    check(lambda fw, *xs: fw.nn.utils.rnn.unpack_sequence(fw.nn.utils.rnn.pack_sequence(xs, False)), *parts, **options)


PADDING = np.arange(6) >= np.array([[6], [4], [2]])
CAUSAL = np.triu(np.ones((5, 6), bool), 1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    ("options", "inputs", "arguments"),
    [
        ({}, [TARGET], {}),
        ({"batch_first": True, "bias": False}, [TARGET], {"average_attn_weights": False}),
        ({}, [TARGET[:, 0], SOURCE[:, 0], SOURCE[:, 1]], {"key_padding_mask": PADDING[1]}),
        ({}, [TARGET, SOURCE, -SOURCE], {"attn_mask": CAUSAL, "is_causal": True}),
        ({}, [TARGET, SOURCE, -SOURCE], {"attn_mask": CAUSAL, "key_padding_mask": PADDING, "is_causal": True}),
        ({"kdim": 3, "vdim": 5}, [TARGET, SOURCE[..., :3], SOURCE[..., 3:]], {"attn_mask": randn(6, 5, 6)}),
        ({"add_bias_kv": True, "add_zero_attn": True}, [TARGET, SOURCE, -SOURCE], {"key_padding_mask": PADDING}),
    ],
)
def test_multihead_attention(options, inputs, arguments, need_weights):
    def call(fw, module, *args):
        given = dict(zip(arguments, tensors(fw, arguments.values())))
        return module(*(args * 3)[:3], need_weights=need_weights, **given)

    compare(lambda fw: fw.nn.MultiheadAttention(8, 2, **options), *inputs, call=call)


def test_attention_function_with_static_keys():
    def call(fw, x, weight, out, keys, values):
        fixed = {"static_k": keys, "static_v": values}
        arguments = 8, 2, weight, None, None, None, False, 0.0, out, None
        return fw.nn.functional.multi_head_attention_forward(x, x, x, *arguments, **fixed)

    check(call, TARGET, randn(24, 8), randn(8, 8), randn(6, 7, 4), rand(6, 7, 4), strides=False, tol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_transformer():
    def call(fw, model, source, target):
        padding, causal = fw.from_numpy(PADDING), model.generate_square_subsequent_mask(5)
        return model(source, target, tgt_mask=causal, src_key_padding_mask=padding, memory_key_padding_mask=padding)

    compare(lambda fw: fw.nn.Transformer(8, 2, 2, 2, 12, dropout=0.0), SOURCE, TARGET, call=call)


@pytest.mark.parametrize(
    "fn",
    [
        lambda fw, x: fw.nn.Conv2d(3, 4, 3, groups=2),
        lambda fw, x: fw.nn.Conv2d(3, 4, 3, stride=2, padding="same"),
        lambda fw, x: fw.nn.Conv2d(3, 4, 3, padding_mode="mirror"),
        lambda fw, x: fw.nn.ConvTranspose2d(3, 4, 3, padding_mode="reflect"),
        lambda fw, x: fw.nn.BatchNorm2d(3)(x),
        lambda fw, x: fw.nn.GroupNorm(3, 4),
        lambda fw, x: fw.nn.Dropout(1.5),
        lambda fw, x: fw.nn.Embedding(4, 3, padding_idx=4),
        lambda fw, x: fw.nn.LSTM(7, 4)(x),
        lambda fw, x: fw.nn.LSTM(8, 4)(x[None]),
        lambda fw, x: fw.nn.GRU(8, 4)(x, fw.zeros(1, 1, 4)),
        lambda fw, x: fw.nn.GRU(8, 4, proj_size=2),
        lambda fw, x: fw.nn.GRUCell(8, 4)(x[0], fw.zeros(1, 4)),
        lambda fw, x: fw.nn.MultiheadAttention(8, 3),
        lambda fw, x: fw.nn.MultiheadAttention(8, 2)(x, x, x[1:]),
        lambda fw, x: fw.nn.MultiheadAttention(8, 2)(x, x, x, attn_mask=fw.zeros(1, 5)),
        lambda fw, x: fw.nn.MultiheadAttention(8, 2)(x, x, x, key_padding_mask=fw.zeros(5, 3)),
        lambda fw, x: fw.nn.MultiheadAttention(8, 2)(x, x, x, is_causal=True),
        lambda fw, x: fw.nn.utils.rnn.pack_padded_sequence(x, [1, 2, 3]),
        lambda fw, x: fw.nn.utils.rnn.pack_padded_sequence(x, [2, 1, 0]),
        lambda fw, x: fw.nn.init.xavier_uniform_(x[0, 0]),
        lambda fw, x: fw.nn.init.calculate_gain("swish"),
    ],
)
def test_bad_arguments(fn):
    check_raises(fn, TARGET)


@pytest.mark.parametrize(
    "make",
    [
        lambda fw: fw.nn.Linear(50, 400),
        lambda fw: fw.nn.Bilinear(9, 4, 400),
        lambda fw: fw.nn.Conv2d(8, 400, 3, groups=2),
        lambda fw: fw.nn.ConvTranspose1d(8, 400, 3),
        lambda fw: fw.nn.Embedding(4, 400, padding_idx=1),
        lambda fw: fw.nn.BatchNorm1d(4),
        lambda fw: fw.nn.LSTM(8, 100),
        lambda fw: fw.nn.MultiheadAttention(400, 2, add_bias_kv=True),
    ],
)
def test_initial_weights_are_distributed_as_in_pytorch(make):
    sorus.manual_seed(0), torch.manual_seed(0)
    for ours, theirs in zip(make(sorus).state_dict().values(), make(torch).state_dict().values(), strict=True):
        assert math.sqrt(np.mean(ours.numpy() ** 2)) == pytest.approx(math.sqrt(np.mean(theirs.numpy() ** 2)), rel=0.15)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("uniform_", (-1, 3)),
        ("normal_", (1, 2)),
        ("trunc_normal_", (1, 2, 0, 5)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (0.5,)),
        ("kaiming_normal_", (0, "fan_out", "relu")),
        ("orthogonal_", (2,)),
        ("sparse_", (0.4, 1.0)),
    ],
)
def test_random_initialisers(name, args):
    def quantiles(fw):
        fw.manual_seed(0)
        weight = fw.nn.Parameter(fw.empty((100, 300) if name == "sparse_" else (100, 100, 3)))
        assert getattr(fw.nn.init, name)(weight, *args) is weight
        return np.quantile(weight.detach().numpy(), [0.02, 0.25, 0.5, 0.75, 0.98])

    expected = quantiles(torch)
    np.testing.assert_allclose(quantiles(sorus), expected, atol=0.03 * np.ptp(expected))


def test_exact_initialisers():
    check(lambda fw, x: fw.nn.init.eye_(x), VECTORS, order=0)
    check(lambda fw, x: fw.nn.init.dirac_(x, 2), randn(6, 2, 3, 4), order=0)
    tall, wide = nn.init.orthogonal_(sorus.empty(7, 3)).numpy(), nn.init.orthogonal_(sorus.empty(3, 7), 2).numpy()
    np.testing.assert_allclose([tall.T @ tall, wide @ wide.T / 4], [np.eye(3)] * 2, atol=1e-6)
