"""Whole models, the options of `sorus.onnx.export`, and what it refuses."""

import copy
import dataclasses
import functools
import io
import math
import re
import subprocess

import numpy as np
import onnx
import pytest
from exporting import assert_same, check, export, ops_of, runner
from programs import find_program

import sorus
import sorus.nn.functional as F
from sorus import nn
from sorus._tree import tensors_in
from sorus.export import Dim

pytestmark = pytest.mark.filterwarnings("error:onnx.export")

BATCHES = [{"b": 1}, {"b": 2}, {"b": 37}]
SEQUENCES = [{"b": 2, "n": 5}, {"b": 1, "n": 1}, {"b": 4, "n": 4}, {"b": 3, "n": 70}]


def mlp():
    return nn.Sequential(nn.Linear(5, 8), nn.GELU(), nn.Dropout(), nn.LayerNorm(8), nn.Linear(8, 3), nn.Softmax(-1))


def cnn():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 4, 3, 1, 1, groups=2),
        nn.AvgPool2d(2), nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2),
    )  # fmt: skip
    model(sorus.randn(4, 3, 16, 16) + 2)
    return model


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(20, 8), nn.Embedding(80, 8)
        self.qkv, self.norm, self.head = nn.Linear(8, 24), nn.LayerNorm(8), nn.Linear(8, 20, bias=False)
        self.head.weight = self.tokens.weight
        self.register_buffer("mask", sorus.ones(80, 80).tril(), persistent=False)

    def forward(self, ids, past=None):
        b, n = ids.shape
        start = 0 if past is None else past[0].shape[2]
        x = self.tokens(ids) + self.places(sorus.arange(start, start + n))
        q, k, v = (part.view(b, n, 2, 4).transpose(1, 2) for part in self.qkv(x).split(8, 2))
        if past is not None:
            k, v = sorus.cat([past[0], k], 2), sorus.cat([past[1], v], 2)
        scores = (q @ k.mT / 2).masked_fill(self.mask[start : start + n, : start + n] == 0, -math.inf)
        x = x + (scores.softmax(-1) @ v).transpose(1, 2).reshape(b, n, 8)
        return self.head(self.norm(x)), (k, v)


def ids(b, n, **_):
    return sorus.randint(20, (b, n))


def shape_of(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def test_mlp_is_one_node_for_each_layer():
    model = mlp()
    proto = check(model, ("b", 5), sizes=BATCHES)
    assert ops_of(proto) == ["Gemm", "Gelu", "LayerNormalization", "Gemm", "Softmax"]
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor).tolist() for tensor in proto.graph.initializer}
    assert weights == {name: value.tolist() for name, value in model.state_dict().items()}
    assert [(v.name, shape_of(v)) for v in (*proto.graph.input, *proto.graph.output)] == [
        ("input", ["b", 5]),
        ("output", ["b", 3]),
    ]


@pytest.mark.parametrize("memory_format", [sorus.contiguous_format, sorus.channels_last])
def test_cnn(memory_format):
    sizes = [{"b": 1, "h": 16, "w": 16}, {"b": 3, "h": 9, "w": 45}, {"b": 2, "h": 30, "w": 8}]
    proto = check(cnn().to(memory_format=memory_format), ("b", 3, "h", "w"), sizes=sizes)
    expected = "Conv BatchNormalization Relu MaxPool Conv AveragePool Resize ReduceMean Reshape Gemm"
    assert ops_of(proto) == expected.split()


@pytest.mark.parametrize("opset", [14, 17, 18, 23])
def test_opsets(opset):
    assert check(mlp(), ("b", 5), sizes=BATCHES, opset_version=opset).opset_import[0].version == opset
    check(cnn(), ("b", 3, 16, 16), sizes=BATCHES, opset_version=opset)
    check(Decoder(), ids, sizes=SEQUENCES, axes=[{0: "b", 1: "n"}], opset_version=opset)


def test_tied_weights_are_written_once_and_constants_are_no_weights():
    model = Decoder()
    proto = check(model, ids, sizes=SEQUENCES, axes=[{0: "b", 1: "n"}])
    assert {tensor.name for tensor in proto.graph.initializer} == model.state_dict().keys() - {"head.weight"}
    assert len(ops_of(proto)) < 40


def test_key_value_cache():
    def past(b, p, **_):
        return sorus.randn(b, 2, p, 4), sorus.randn(b, 2, p, 4)

    sizes = [{"b": 1, "n": 1, "p": 6}, {"b": 2, "n": 7, "p": 1}, {"b": 3, "n": 2, "p": 50}, {"b": 2, "n": 3, "p": 0}]
    proto = check(Decoder(), ids, past, sizes=sizes, axes=[{0: "b", 1: "n"}, [{0: "b", 2: "p"}] * 2])
    assert [value.name for value in proto.graph.input] == ["ids", "past_0", "past_1"]


@pytest.mark.parametrize("batch_first", [False, True])
def test_transformer_with_masks(batch_first):
    model = nn.Transformer(8, 2, 1, 1, 16, batch_first=batch_first).eval()

    def function(source, target, padding):
        causal = model.generate_square_subsequent_mask(target.shape[1])
        source, target = (x if batch_first else x.transpose(0, 1) for x in (source, target))
        return model(source, target, tgt_mask=causal, src_key_padding_mask=padding, memory_key_padding_mask=padding)

    def padding(b, n, **_):
        return sorus.arange(n) > sorus.randint(n, (b, 1))

    sizes = [sizes | {"m": 3 + index} for index, sizes in enumerate(SEQUENCES)]
    axes = [{0: "b", 1: "n"}, {0: "b", 1: "m"}, {0: "b", 1: "n"}]
    check(function, ("b", "n", 8), ("b", "m", 8), padding, sizes=sizes, axes=axes)


@pytest.mark.parametrize(
    "kind, options",
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        (nn.GRU, {"num_layers": 2, "dropout": 0.5}),
        (nn.RNN, {"nonlinearity": "relu", "bias": False, "bidirectional": True}),
    ],
)
def test_recurrent_layers_take_any_length(kind, options):
    model = kind(3, 4, **options)
    proto = check(model, ("b", "n", 3), sizes=SEQUENCES)
    assert kind.__name__ in ops_of(proto)
    assert {tensor.name for tensor in proto.graph.initializer} == model.state_dict().keys()


def test_projected_lstm_is_unrolled():
    check(nn.LSTM(3, 4, proj_size=2), (3, "b", 3), sizes=BATCHES)


@pytest.mark.parametrize("pads", [False, True])
def test_u_net(pads):
    down, up, last = nn.Conv2d(1, 4, 3, padding=1), nn.ConvTranspose2d(4, 4, 2, 2), nn.Conv2d(8, 1, 1)

    def function(x):
        skip = F.group_norm(down(x), 2)
        low = F.max_pool2d(F.max_pool2d(skip, 2), 2)
        y = up(F.interpolate(low, scale_factor=2, mode="bilinear"))
        if pads:
            dy, dx = skip.shape[2] - y.shape[2], skip.shape[3] - y.shape[3]
            y = F.pad(y, (0, dx, 0, dy))
        return last(sorus.cat([skip, y], 1))

    sizes = [{"h": 16, "w": 16}, {"h": 4, "w": 28}, {"h": 22, "w": 11} if pads else {"h": 20, "w": 8}]
    check(function, (2, 1, "h", "w"), sizes=sizes)


def test_branches_and_loops():
    layer = nn.Linear(4, 4)

    def function(x):
        y = sorus.cond(x.sum() > 0, lambda x: layer(x).mean(0) + x, lambda x: x.flip(0), (x,))

        def advance(count, total):
            return count + 1, sorus.cond(count % 2 == 0, lambda: total + y[count], lambda: total * 0.5)

        return y, sorus.while_loop(lambda count, total: count < x.shape[0], advance, (0, x))

    proto = check(function, ("b", 4), sizes=[{"b": size} for size in (3, 1, 2, 5, 6, 9)])
    assert {"If", "Loop"} <= set(ops_of(proto))


def test_hooks_custom_functions_and_compiled_modules():
    class Doubled(sorus.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

    model = mlp()
    model[0].register_forward_hook(lambda module, args, result: Doubled.apply(result))
    check(sorus.compile(model), ("b", 5), sizes=BATCHES)
    check(lambda x: x * 2 if sorus.onnx.is_in_onnx_export() else x + x, (2,))


def test_nested_and_keyword_arguments():
    @dataclasses.dataclass
    class Pair:
        first: sorus.Tensor
        second: sorus.Tensor

    def function(pair, scale, *, extra):
        return {"sum": pair.first + pair.second * scale, "rest": [extra["x"], None, extra["x"]]}

    x = sorus.ones(2, 3)
    shapes = {"pair": [{0: Dim.DYNAMIC}, (Dim("rows"), None)], "extra": {"x": {-1: "columns"}}}
    proto = export(function, (Pair(x, x), 3), kwargs={"extra": {"x": x}}, dynamic_shapes=shapes, output_names=["Σ"])
    assert {value.name: shape_of(value) for value in proto.graph.input} == {
        "pair_0": ["pair_0_dim0", 3],
        "pair_1": ["rows", 3],
        "extra_0": [2, "columns"],
    }
    assert [value.name for value in proto.graph.output] == ["Σ", "output_1", "output_2"]
    args = sorus.randn(5, 3), sorus.randn(5, 3), sorus.randn(2, 7)
    assert_same(runner(proto), lambda a, b, c: function(Pair(a, b), 3, extra={"x": c}), args)


def test_dynamic_axes_that_the_model_ties(tmp_path):
    def function(x, mask, past):
        return sorus.cat([past, x], 1) * mask

    sorus.onnx.export(
        function, (sorus.ones(2, 3), sorus.ones(2, 7), sorus.ones(2, 4)), tmp_path / "model.onnx",
        input_names=["new"], output_names=["all"], do_constant_folding=True, export_params=True,
        dynamic_axes={"new": [0, 1], "mask": [0, 1], "past": [0, 1], "all": {1: "length"}},
    )  # fmt: skip
    proto = onnx.load(tmp_path / "model.onnx")
    assert shape_of(proto.graph.output[0]) == ["new_dim0", "length"]
    assert_same(runner(proto), function, (sorus.randn(5, 1), sorus.randn(5, 10), sorus.randn(5, 9)))


def test_random_ops_draw_in_the_runtime():
    state = sorus.get_rng_state()
    model = nn.Dropout(0.25)
    noisy = runner(export(lambda x: (sorus.randn_like(x) * 2 + x, sorus.randn_like(x), model(x)), sorus.ones(4000)))
    assert sorus.equal(sorus.get_rng_state(), state)
    first, second, dropped = noisy(sorus.ones(4000))
    np.testing.assert_allclose([first.mean(), first.std(), np.corrcoef(first, second)[0, 1]], [1, 2, 0], atol=0.2)
    np.testing.assert_allclose([dropped.mean(), (dropped == 0).mean()], [1, 0.25], atol=0.06)


def test_export_changes_no_state():
    @functools.cache
    def ramp(size):
        return sorus.arange(size) / 2

    class Caching(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.calls, self.seen = cnn(), 0, []
            self.scale = nn.Parameter(sorus.tensor(2.0))
            self.register_buffer("last", sorus.zeros(2))

        def forward(self, x):
            self.calls += 1
            self.last = self.body(x) * self.scale.exp().item()
            self.seen.append(self.last)
            return self.last

    model = Caching()
    model.body[0].eval()
    before = copy.deepcopy(model.state_dict())
    x = sorus.randn(2, 3, 16, 16)
    proto = export(model, x, dynamic_axes={"x": [0]})
    assert (model.calls, model.seen, model.training, model.body[0].training) == (0, [], True, False)
    assert all(sorus.equal(value, before[name]) for name, value in model.state_dict().items())
    assert list(model.state_dict()) == list(before) and model.last.tolist() == [0, 0]
    assert_same(runner(proto), model.eval(), [x])
    export(lambda x: x.add_(ramp(16)), x)
    assert ramp(16)[3].item() == 1.5


def in_place_on_state(x, state=sorus.zeros(3)):  # noqa: B008
    return state.add_(x[0])


def swallows_the_error(x):
    try:
        return x * x.max().item()
    except RuntimeError:
        return x


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: x if x.sum() > 0 else -x, "needs the values"),
        (lambda x: x[x > 0], "needs the values"),
        (swallows_the_error, "needs the values"),
        (in_place_on_state, "writes to its own state in add_"),
        (lambda x: x.lgamma() + 1, "cannot export lgamma"),
        (lambda x: x.mode(1), "cannot export mode"),
        (lambda x: x.view(sorus.int32) + 1, "as another dtype"),
        (lambda x: sorus.stack([row * 2 for row in x]), "other work at b=5 than at b=4"),
        (lambda x: x * 2 if len(x) > 1000 else x + 2, "other work at b=16385"),
        (lambda x: x * (2 if len(x) > 1000 else 3), "no simple formula"),
        (lambda x: x * math.log(len(x)), "no simple formula"),
        (lambda x: x * sorus.tensor(np.arange(len(x)))[:, None], "other work"),
    ],
)
def test_what_cannot_be_exported_names_the_line(function, message, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    with pytest.raises(NotImplementedError, match=re.escape(message)) as caught:
        sorus.onnx.export(function, sorus.ones(4, 3), path, dynamic_shapes=[{0: "b"}])
    assert re.search(r"test_onnx_export\.py:\d+", str(caught.value))
    assert path.read_bytes() == b"old" and len(list(tmp_path.iterdir())) == 1


def test_unused_ops_and_sizes_out_of_range_do_not_matter():
    def function(x):
        x.lgamma()
        return x * 2 if 3 <= len(x) <= 100 else x + 2

    check(function, ("b", 3), sizes=[{"b": 4}, {"b": 100}], axes=[{0: Dim("b", min=3, max=100)}])


def test_training_mode_is_refused_where_it_writes():
    model = cnn()
    with pytest.raises(NotImplementedError, match="evaluation mode"):
        export(model, sorus.ones(2, 3, 16, 16), training=sorus.onnx.TrainingMode.PRESERVE)
    assert model[1].num_batches_tracked.item() == 1


def test_a_limit_far_below_the_example_is_noticed():
    axes = [{0: Dim("n", max=4096)}]
    for function in (lambda x: x / min(len(x), 32), lambda x: x[::2] * (2 if len(x) < 24 else 3)):
        with pytest.raises(NotImplementedError, match="dynamic size"):
            export(function, sorus.ones(128, 3), dynamic_shapes=axes)
    check(lambda x: x[:32].mean(0), ("n", 3), sizes=[{"n": 128}, {"n": 5}], axes=axes)


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"dynamic_axes": {"input": [1]}}, ValueError, "cannot be dynamic.*linear"),
        ({"dynamic_axes": {"input": [2]}}, ValueError, "has 2 dimensions"),
        ({"dynamic_axes": {"x": [0]}}, ValueError, "no input or output"),
        ({"dynamic_axes": {"input": {0: "n", 1: "n"}}}, ValueError, "size 2 in 'input', but 5"),
        ({"dynamic_shapes": [{0: Dim("n", min=3)}]}, ValueError, "outside its range"),
        ({"dynamic_shapes": {"x": {0: "n"}}}, ValueError, "does not fit"),
        ({"input_names": ["a", "b"]}, ValueError, "2 input names"),
        ({"input_names": "a"}, TypeError, "list of strings"),
        ({"output_names": ["0.bias"]}, ValueError, "more than one"),
        ({"opset_version": 11}, NotImplementedError, "from 14 to 23"),
        ({"export_params": False}, NotImplementedError, "export_params"),
        ({"dynamic_axis": {}}, TypeError, "unexpected"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        sorus.onnx.export(mlp(), sorus.ones(2, 5), io.BytesIO(), **options)


def test_the_models_own_errors_pass_through():
    def interrupted(x):
        if len(x) != 2:
            raise KeyboardInterrupt
        return x

    with pytest.raises(ZeroDivisionError):
        export(lambda x: 1 / 0, sorus.ones(2))
    with pytest.raises(KeyboardInterrupt):
        export(interrupted, sorus.ones(2), dynamic_axes={"x": [0]})
    assert not sorus.onnx.is_in_onnx_export()


@pytest.mark.parametrize(
    "make, shape",
    [
        (cnn, (2, 3, 16, 16)),
        (lambda: nn.GRU(3, 4), (5, 2, 3)),
        (lambda: nn.TransformerEncoderLayer(8, 2, 8), (5, 2, 8)),
    ],
)
def test_a_loaded_export_has_the_same_parameters_and_gradients(make, shape, tmp_path):
    model, x = make().eval(), sorus.randn(shape)
    sorus.onnx.export(model, x, tmp_path / "model.onnx", dynamic_shapes=[{0: "rows"}])
    loaded = sorus.onnx.load(tmp_path / "model.onnx")
    for module in (model, loaded):
        sum(result.sin().sum() for result in tensors_in(module(x))).backward()
    found = dict(loaded.named_parameters())
    assert found.keys() == dict(model.named_parameters()).keys()
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(found[name].grad.numpy(), parameter.grad.numpy(), atol=1e-4, err_msg=name)


def test_the_cpp_example_fine_tunes_all_but_the_frozen_layers(tmp_path):
    sorus.manual_seed(0)
    model, inputs = mlp()[:-1], sorus.randn(200, 5)
    labels = inputs[:, :3].argmax(1)
    sorus.onnx.export(model, inputs[:1], tmp_path / "old.onnx", dynamic_axes={"input": {0: "batch"}})
    sorus.save({"inputs": inputs, "labels": labels}, tmp_path / "data.safetensors")
    command = [find_program("fine_tune"), "old.onnx", "data.safetensors", "new.onnx"]

    refused = subprocess.run([*command, "9"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (refused.returncode, refused.stderr) == (1, "The model has no layer '9'.\n")
    done = subprocess.run([*command, "0", "3.bias"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    proto, before = onnx.load(tmp_path / "new.onnx"), model.state_dict()
    kept = {
        t.name for t in proto.graph.initializer if onnx.numpy_helper.to_array(t).tolist() == before[t.name].tolist()
    }
    assert kept == {"0.weight", "0.bias", "3.bias"}
    assert (runner(proto)(inputs)[0].argmax(1) == labels.numpy()).mean() > 0.75


def test_convolutions_keep_their_rank():
    for layer, shape in [(nn.Conv1d(2, 3, 3), ("b", 2, "n")), (nn.Conv3d(2, 3, 3, 2, 1), ("b", 2, "n", 4, 4))]:
        assert ops_of(check(layer, shape, sizes=[{"b": 1, "n": 6}, {"b": 2, "n": 9}])) == ["Conv"]
