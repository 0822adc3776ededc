"""Quantized tensors and models. The oracle is NumPy, on values that it decodes from the documented format."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from compiling import assert_close, no_warnings, same_as_eager
from onnx_models import load, parse, reference
from oracle import randn
from threads import assert_same_at_any_thread_count

import sorus
import sorus.nn.functional as F
from sorus import nn

BITS = pytest.mark.parametrize("bits", [16, 8, 4])
DATA = Path(__file__).parent / "data"


def from_bfloat16(pairs):
    return (np.ascontiguousarray(pairs).view(np.uint16).astype(np.uint32) << 16).view(np.float32).astype(np.float64)


def decode(tensor):
    bits, codes, statistics, _, transposed = sorus._C.quantized_parts(tensor)
    data, (centres, spreads) = codes.view(sorus.uint8).numpy(), statistics.numpy()
    if bits == 16:
        numbers = from_bfloat16(data)
    elif bits == 8:
        blocks = data.reshape(len(data), -1, 34)
        numbers = from_bfloat16(blocks[..., :2]) * blocks[..., 2:].view(np.int8)
    else:
        blocks = data.reshape(len(data), -1, 20)
        steps = np.concatenate([blocks[..., 4:] & 15, blocks[..., 4:] >> 4], -1)
        numbers = from_bfloat16(blocks[..., 2:4]) + from_bfloat16(blocks[..., :2]) * steps
    values = centres + spreads * numbers.reshape(len(data), -1)[:, : len(centres)]
    return values.T if transposed else values


def matrix(rows, columns, bits=8):
    values = randn(rows, columns) * (0.2 + abs(randn(columns, seed=1))) + randn(columns, seed=2)
    return sorus.quantize(sorus.tensor(values), bits)


def assert_near(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    scale = np.abs(expected).max(initial=1e-30)
    np.testing.assert_allclose(actual.detach().double().numpy(), expected, rtol=0, atol=tolerance * scale)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(300, 96), nn.Linear(96, 300, bias=False)
        self.layer = nn.TransformerEncoderLayer(96, 4, 130, dropout=0, batch_first=True)
        self.gate = nn.Linear(96, 1)
        self.head.weight = self.tokens.weight

    def forward(self, tokens):
        x = self.layer(self.tokens(tokens))
        return self.head(x * self.gate(x).sigmoid())


TOKENS = sorus.tensor([[3, 299, 0, 17, 3]])


def with_float_weights(model):
    plain = Tied()
    plain.load_state_dict(model.state_dict())
    assert not any(p.is_quantized for p in plain.parameters())
    return plain


@pytest.mark.kernels
@pytest.mark.parametrize(("bits", "error"), [(16, 0.002), (8, 0.007), (4, 0.08)])
@pytest.mark.parametrize("shape", [(300, 100), (70, 1100)], ids=str)
def test_values_are_close(bits, error, shape):
    values = randn(*shape)
    quantized = sorus.quantize(sorus.tensor(values), bits)
    assert_near(quantized.dequantize(), decode(quantized), 1e-6)
    assert np.std(decode(quantized) - values) < error


def test_rows_and_columns_of_other_sizes_keep_their_precision():
    """GPT-2's output layer has nearly constant columns, which meet huge activations."""
    values = randn(200, 96)
    values[:, 5], values[:, 6], values[:, 7] = 3 + 0.005 * values[:, 5], 100 * values[:, 6], 0.25
    assert abs(decode(sorus.quantize(sorus.tensor(values))) - values)[:, 5].max() < 3e-4
    values[11] *= 1e6
    errors = abs(decode(sorus.quantize(sorus.tensor(values))) - values)
    assert errors[11, 8:].max() < 0.06e6
    errors = np.delete(errors, 11, 0).max(0)
    assert errors[5] < 5e-3 and errors[6] < 3 and errors[7] == 0 and errors[8:].max() < 0.03


@pytest.mark.parametrize(("bits", "error"), [(16, 0.003), (8, 0.01), (4, 0.1)])
def test_small_rows_keep_their_precision_and_zero_rows_stay_zero(bits, error):
    values = randn(256, 256)
    values[3], values[4] = 1e-3 * values[3], 0
    decoded = decode(sorus.quantize(sorus.tensor(values), bits))
    assert np.std(decoded[3] - values[3]) < error * 1e-3 and not decoded[4].any()


@pytest.mark.parametrize(("bits", "error"), [(8, 0.025), (4, 0.3)])
@pytest.mark.parametrize("case", ["lone entry", "huge row", "rare features", "constant column"])
def test_a_rare_entry_of_a_quiet_column_does_not_cost_its_row_the_precision(bits, error, case):
    values = randn(2048, 128)
    if case == "rare features":
        values[100:, :16] *= 1e-4
    else:
        values[:, 5] = 10 * (case == "constant column")
        values[7, 5] = 2
        values[7] *= 50 if case == "huge row" else 1
    errors = decode(sorus.quantize(sorus.tensor(values), bits)) - values
    assert (np.linalg.norm(errors, axis=1) < error * np.linalg.norm(values, axis=1)).all()


@pytest.mark.parametrize("period", [2, 3, 8])
def test_an_offset_in_every_nth_row_is_no_centre(period):
    values = randn(127 * period, 64)
    values[::period] += 50
    quantized = sorus.quantize(sorus.tensor(values))
    assert abs(decode(quantized) - values)[1::period].max() < 0.05


@BITS
def test_the_largest_float16_stays_finite(bits):
    assert sorus.quantize((sorus.tensor(randn(64, 64)) * 5e4).clamp(-65504, 65504).half(), bits).isfinite().all()


@BITS
@pytest.mark.parametrize("scale", [0, 1e-42, 1e-20, 1e25])
def test_any_magnitude(bits, scale):
    values = randn(64, 40) * np.float32(scale)
    assert abs(decode(sorus.quantize(sorus.tensor(values), bits)) - values).max() <= max(scale / 2, 1e-36 * (scale > 0))


@pytest.mark.kernels
@BITS
@pytest.mark.parametrize("rows", [1, 2, 3, 7, 40, 130])
@pytest.mark.parametrize("shape", [(1, 1), (3, 33), (70, 131), (200, 17), (1300, 290), (40, 9000)], ids=str)
def test_products(bits, rows, shape):
    weight = matrix(*shape, bits)
    for ours, theirs in [(weight, decode(weight)), (weight.t(), decode(weight).T)]:
        x, bias = randn(rows, theirs.shape[1]), randn(len(theirs))
        assert_near(F.linear(sorus.tensor(x), ours, sorus.tensor(bias)), x @ theirs.T + bias)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [sorus.bfloat16, sorus.float16])
@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5])
def test_narrow_floats_are_widened_in_the_product(dtype, rows):
    x, weight, bias = (sorus.tensor(randn(*shape), dtype=dtype) for shape in [(rows, 700), (700, 331), (331,)])
    expected = x.double().numpy() @ weight.double().numpy() + bias.double().numpy()
    assert_near(sorus.addmm(bias, x, weight), expected, sorus.finfo(dtype).eps)


USES = {
    "vector": lambda w, x: x[0, :100] @ w.T,
    "batch": lambda w, x: x[:, :100].reshape(3, 2, 100)[::2] @ w.T,
    "rows": lambda w, x: x[:, :100] @ w[7:50].T,
    "whole blocks": lambda w, x: x[:, :20] @ w[5:25, 32:96],
    "last blocks": lambda w, x: x[:, :36] @ w[:, 64:].T,
    "broken blocks": lambda w, x: x[:, :20] @ w[5:25, 3:70],
    "every other row": lambda w, x: x[:, :100] @ w[::2].T,
    "reshaped": lambda w, x: x[:, :60] @ w.reshape(60, 200),
    "on the left": lambda w, x: w @ x[:, :100].T,
    "left of a vector": lambda w, x: w.T @ x[0],
    "left of a batch": lambda w, x: w[:, :96] @ x[:, :96].reshape(2, 96, 3),
    "arithmetic": lambda w, x: w[3:9] * x[:, :100] + w.sum(0),
    "nothing": lambda w, x: w[:0] + 1,
}


@BITS
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_views_and_other_ops(bits, use):
    weight, x = matrix(120, 100, bits), randn(6, 120)
    expected = use(decode(weight), x)
    assert_near(use(weight, sorus.tensor(x)), expected)
    compiled = sorus.compile(lambda x: use(weight, x), fullgraph=True)
    for _ in range(2):
        assert_near(compiled(sorus.tensor(x)), expected)


@BITS
def test_lookups_decode_only_their_rows(bits):
    weight, index = matrix(5000, 100, bits), sorus.tensor([[4999, 0], [7, 7]])
    values = decode(weight)
    sorus.memory.reset_peak_stats()
    before = sorus.memory.stats()["allocated_bytes"]
    assert_near(F.embedding(index, weight), values[index.numpy()])
    assert_near(weight[-index], values[-index.numpy()])
    assert_near(weight[3:].index_select(0, index[1]), values[[10, 10]])
    assert F.embedding(index[:0], weight).shape == (0, 2, 100)
    assert sorus.memory.stats()["peak_allocated_bytes"] - before < 100_000
    assert_near(weight[:, index[1]], values[:, [7, 7]])
    columns = sorus.arange(100)[None] * 3
    assert_near(weight.gather(0, columns), np.take_along_axis(values, columns.numpy(), 0))
    with pytest.raises(IndexError, match="5000"):
        F.embedding(index + 1, weight)


def test_scaled_sums_autocast_and_narrow_models():
    weight, x, addend = matrix(70, 90), randn(5, 70), randn(5, 90)
    values, arguments = decode(weight), (sorus.tensor(addend), sorus.tensor(x), weight)
    assert_near(sorus.addmm(*arguments, beta=2), 2 * addend + x @ values)
    assert_near(sorus.addmm(*arguments, alpha=3, beta=0), 3 * x @ values)
    with sorus.autocast("cpu"):
        result = sorus.addmm(*arguments)
    assert result.dtype == sorus.bfloat16
    assert_near(result, addend + x @ values, 0.02)
    narrow = sorus.quantize(weight.half())
    assert (arguments[1].half() @ narrow).dtype == narrow.dequantize().dtype == sorus.float16
    assert_near(arguments[1].half() @ narrow, x @ decode(narrow), 0.002)
    with sorus.autocast("cpu"):
        assert_near(arguments[1] * 1e5 @ narrow, 1e5 * x @ decode(narrow), 0.02)


def test_gradients_pass_on_either_side():
    weight, grads = matrix(70, 90), []
    for each in (weight, weight.dequantize()):
        x, y, bias = (sorus.tensor(randn(*shape), requires_grad=True) for shape in [(4, 90), (3, 70), (4,)])
        loss = (
            sorus.addmm(bias, each, x.T, beta=2).sin().sum()
            + F.linear(y, each.T).square().mean()
            + F.linear(each, x).sum()
        )
        grads.append(sorus.autograd.grad(loss, [x, y, bias]))
    assert_close(*grads, 1e-3)


def test_backward_refuses_a_weight_that_has_changed():
    layer, x = nn.Linear(64, 64), sorus.randn(64, requires_grad=True)
    for change in (lambda: sorus.quantize(layer), lambda: layer.load_state_dict(nn.Linear(64, 64).state_dict())):
        loss = (x * layer.weight).sum()
        change()
        with pytest.raises(RuntimeError, match="modified"):
            loss.backward()


def test_masks_and_weights_that_are_narrow_already_are_left():
    layer = nn.Linear(64, 64, dtype=sorus.bfloat16)
    layer.mask = nn.Parameter(sorus.full((64, 64), -1e9).triu(1))
    assert [sorus.quantized_bits(p) for p in sorus.quantize(layer, 16).parameters()] == [None, None, None]
    assert [sorus.quantized_bits(p) for p in sorus.quantize(layer, 4).parameters()] == [4, None, None]

    text = "g (float[64, 64] x) => (float[64, 64] y) { t = Transpose(w)  h = MatMul(x, t)  y = Add(h, slopes) }"
    model = load(parse(text, w=randn(64, 64), slopes=np.triu(randn(64, 64) - 1e4)))
    sorus.quantize(nn.Sequential(model))
    assert model.w.is_quantized and not model.slopes.is_quantized


def test_a_custom_op_gets_the_values():
    @sorus.library.custom_op("test_quantize::doubled", mutates_args=())
    def doubled(x: sorus.Tensor) -> sorus.Tensor:
        return sorus.tensor(2 * x.numpy())

    weight = matrix(8, 40)
    assert_near(doubled(weight), 2 * decode(weight))


@BITS
def test_the_same_bits_at_any_thread_count(bits):
    values = sorus.tensor(randn(700, 900))

    def compute():
        weight = sorus.quantize(values, bits)
        return [part for rows in (1, 9, 70) for part in (values[:rows] @ weight.T, values[:rows, :700] @ weight)]

    assert_same_at_any_thread_count(compute)


def test_it_can_be_read_but_not_written():
    weight = matrix(64, 64)
    values = weight.dequantize()
    assert weight.is_quantized and weight[0].is_quantized and not values.is_quantized and "bits=8" in repr(weight)
    assert weight.tolist() == values.tolist() and weight[5, 6].item() == values[5, 6].item()
    assert sorus.equal(weight[1:].view(sorus.int64), values[1:].view(sorus.int64))
    for write in (weight.zero_, lambda: weight[0].add_(1), lambda: sorus.add(values, 1, out=weight)):
        with pytest.raises(RuntimeError, match="quantized tensor cannot be written"):
            write()
    with pytest.raises(TypeError, match="dequantize"):
        weight.numpy()


@BITS
def test_a_model(bits):
    model = Tied()
    assert sorus.quantize(model, bits, skip=["layer.linear2"]) is model and model.head.weight is model.tokens.weight
    quantized = {name for name, p in model.named_parameters() if p.is_quantized and not p.requires_grad}
    inner = {"self_attn.in_proj_weight", "self_attn.out_proj.weight", "linear1.weight"}
    assert quantized == {"tokens.weight"} | {f"layer.{name}" for name in inner}
    assert_close(model(TOKENS), with_float_weights(model)(TOKENS), 2e-4)
    with sorus.no_grad():
        graph = sorus.compile(model).plan(TOKENS).graph
    assert graph.count("quantized_matmul") == 4 and graph.count("dequantize") == 1


def test_the_rest_of_a_model_trains():
    model = sorus.quantize(Tied(), 4)
    plain = with_float_weights(model)
    for each in (model, plain):
        each(TOKENS).square().mean().backward()
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        assert ours.grad is None if ours.is_quantized else sorus.allclose(ours.grad, theirs.grad, 1e-3, 1e-3)

    def program(wrap):
        model = sorus.quantize(Tied())
        forward, optimizer = wrap(model), sorus.optim.SGD(model.parameters(), 0.01)
        for _ in range(3):
            F.cross_entropy(forward(TOKENS)[0], TOKENS[0]).backward()
            optimizer.step()
        return model(TOKENS)

    same_as_eager(program, tol=1e-3)


@sorus.no_grad()
def test_a_plan_follows_the_weights():
    model = Tied()
    compiled = sorus.compile(model, fullgraph=True)
    changes = [lambda: sorus.quantize(model), lambda: model.load_state_dict(Tied().state_dict())]
    for change in [lambda: None, *changes, lambda: sorus.quantize(model, 4), lambda: model.half().float()]:
        change()
        for _ in range(2):
            assert_close(compiled(TOKENS), model(TOKENS), 1e-3)


def test_as_an_argument_a_result_and_in_a_branch():
    first, second, x = matrix(64, 64), matrix(64, 64, 4), sorus.randn(2, 64)

    def fn(weight):
        return sorus.cond(x.sum() > 0, lambda: x @ weight.T, lambda: x @ weight.T * 2), weight[1] + 1, weight.T

    compiled = sorus.compile(fn, fullgraph=True)
    for weight in (first[:32], first[32:], second[:32], second[:32].dequantize(), first[:32]):
        ours, theirs = compiled(weight), fn(weight)
        assert_close([each.clone() for each in ours], [each.clone() for each in theirs])


@sorus.no_grad()
def test_a_budget_counts_and_streams_the_codes():
    model = sorus.quantize(nn.Sequential(*(nn.Linear(512, 512) for _ in range(8))))
    x = sorus.randn(4, 512)
    assert sorus.compile(model).plan(x).peak_bytes < 2.5 * 2**20
    with no_warnings():
        assert_close(sorus.compile(model, memory_budget="1MiB")(x), model(x))


@BITS
def test_saving_and_copying_keep_the_codes(bits, tmp_path):
    model, path = sorus.quantize(Tied(), bits), tmp_path / "model.safetensors"
    sorus.save(model.state_dict(), path)
    assert path.stat().st_size < (bits + 3) / 8 * sum(t.numel() for t in model.state_dict().values())
    loaded = sorus.quantize(Tied(), bits)
    loaded.load_state_dict(sorus.load(path))
    with sorus.device("meta"):
        assigned = Tied()
    assigned.load_state_dict(sorus.load(path), assign=True)
    for other in (loaded, assigned, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other.head.weight is other.tokens.weight and other.head.weight.is_quantized
        assert sorus.equal(other(TOKENS), model(TOKENS))


def test_views_are_saved(tmp_path):
    weight = matrix(70, 40)
    views = [weight.T, weight[3:9], weight[2, 3], sorus.quantize(weight.T.clone(), 4)]
    sorus.save(views, tmp_path / "views")
    for copies in (sorus.load(tmp_path / "views"), pickle.loads(pickle.dumps(views))):
        assert [each.is_quantized for each in copies] == [True, False, False, True]
        assert all(map(sorus.equal, copies, views))


def test_stored_files_still_open():
    expected = np.sin(np.arange(3 * 40)).reshape(3, 40)
    for stored in (sorus.load(DATA / "version_2.safetensors"), pickle.loads((DATA / "tensor_v2.pickle").read_bytes())):
        for bits, tolerance in [(16, 0.01), (8, 0.03), (4, 0.3)]:
            assert_near(stored[bits].clone(), decode(stored[bits]), 1e-6)
            assert_near(stored[bits].clone(), expected, tolerance)


@pytest.mark.parametrize("lie", [{"quantized": 4}, {"quantized": 7}, {"as": "int64"}, {"codes": 3}, {"transposed": 0}])
def test_a_lying_file_is_refused(lie, tmp_path):
    sorus.save(matrix(8, 40), path := tmp_path / "weight")
    with safetensors.safe_open(path, "np") as file:
        metadata, tensors = file.metadata(), file.get_tensors()
    metadata["sorus.structure"] = json.dumps(json.loads(metadata["sorus.structure"]) | lie)
    safetensors.numpy.save_file(tensors, tmp_path / "lie", metadata)
    with pytest.raises((RuntimeError, ValueError), match="load: .*lie"):
        sorus.load(tmp_path / "lie")


def test_an_onnx_model(tmp_path):
    text = """g (int64[n] ids) => (float[n, 80] y) {
        x = Gather(table, ids)  h = MatMul(x, first)  r = Relu(h)  y = Gemm<transB = 1>(r, second, bias) }"""
    model = load(parse(text, table=randn(90, 64), first=randn(64, 100), second=randn(80, 100), bias=randn(80)))
    ids = sorus.tensor([5, -1])
    sorus.quantize(model, 4).save(tmp_path / "decoded.onnx")
    with sorus.no_grad():
        compiled = sorus.compile(model)
        assert compiled.plan(ids).graph.count("quantized_matmul") == 2
        for each in (model, compiled):
            assert_near(each(ids)[0], reference(str(tmp_path / "decoded.onnx"), ids.numpy())[0])


def test_export_is_refused(tmp_path):
    with pytest.raises(NotImplementedError, match="quantize"):
        sorus.onnx.export(sorus.quantize(nn.Linear(64, 64)), (sorus.ones(2, 64),), tmp_path / "model.onnx")


def test_bad_input_changes_nothing():
    model = Tied()
    model.layer.linear2.weight.data[5, 7] = np.nan
    for error, message, call in [
        (ValueError, "NaN.*layer.linear2.weight", lambda: sorus.quantize(model)),
        (ValueError, "16, 8 or 4, not 3", lambda: sorus.quantize(model, 3)),
        (ValueError, "not '8'", lambda: sorus.quantize(model, "8")),
        (ValueError, "'lay'", lambda: sorus.quantize(model, skip="lay")),
        (TypeError, "not dict", lambda: sorus.quantize({})),
        (ValueError, "shape", lambda: sorus.quantize(sorus.ones(3))),
        (TypeError, "float64", lambda: sorus.quantize(sorus.ones(3, 3).double())),
        (ValueError, "meta", lambda: sorus.quantize(nn.Linear(64, 64, device="meta"))),
        (RuntimeError, "not inside", sorus.compile(lambda: sorus.quantize(model))),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert all(p.requires_grad and not p.is_quantized for p in model.parameters())
