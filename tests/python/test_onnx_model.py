"""`sorus.onnx.load`: calls, weights, saving and the back end."""

import copy
import io
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx_models import assert_same, check, load, parse, randn, reference

import sorus
from sorus import nn, optim


def mlp():
    model = parse(
        """g (float[batch, 4] x, float[batch, 2] skip) => (float[batch, 2] y, float[batch, 3] h) {
            h0 = Gemm<transB = 1>(x, w0, b0)
            h = Relu(h0)
            y0 = MatMul(h, w1)
            y1 = Mul(y0, half)
            y = Add(y1, skip)
        }""",
        w0=randn(3, 4), b0=randn(3), w1=randn(3, 2), half=np.float32(0.5),
    )  # fmt: skip
    return rename(model, w0="net.0.weight", b0="net.0.bias", w1="onnx::MatMul_7")


def rename(model, **names):
    for tensor in model.graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    return model


def test_calls_by_position_and_by_name():
    model, x, skip = load(mlp()), sorus.tensor(randn(5, 4)), sorus.tensor(randn(5, 2))
    expected = reference(mlp(), x.numpy(), skip.numpy())
    for results in (model(x, skip), model(x, skip=skip), model(skip=skip, x=x)):
        assert type(results) is tuple
        assert_same(results, expected)
    assert isinstance(model, nn.Module)
    assert [(v.name, str(v), v.dtype) for v in model.inputs] == [
        ("x", "float32[batch, 4]", sorus.float32),
        ("skip", "float32[batch, 2]", sorus.float32),
    ]
    assert model.outputs[1].shape == ("batch", 3)


def test_loads_from_a_path_bytes_and_a_file(tmp_path):
    data = mlp().SerializeToString()
    (tmp_path / "m.onnx").write_bytes(data)
    for source in (tmp_path / "m.onnx", str(tmp_path / "m.onnx"), bytearray(data), memoryview(data), io.BytesIO(data)):
        np.testing.assert_array_equal(sorus.onnx.load(source).net.get_parameter("0.bias").detach().numpy(), randn(3))
    with pytest.raises(TypeError, match="needs a path"):
        sorus.onnx.load(mlp())
    with pytest.raises(FileNotFoundError):
        sorus.onnx.load(tmp_path / "missing.onnx")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m, x, s: m(x.double(), s), TypeError, r"'x' must be float32\[batch, 4\], but is float64\[5, 4\]"),
        (lambda m, x, s: m(x[:, :3], s), ValueError, r"'x' must be float32\[batch, 4\], but is float32\[5, 3\]"),
        (lambda m, x, s: m(x[0], s), ValueError, r"'x' must be float32\[batch, 4\]"),
        (lambda m, x, s: m(x, s[:1]), ValueError, r"'skip' must be .*, and batch is 5 in 'x'"),
        (lambda m, x, s: m(x), TypeError, r"'skip', float32\[batch, 2\], is missing"),
        (lambda m, x, s: m(x, s, s), TypeError, "given 3 inputs"),
        (lambda m, x, s: m(x, s, x=x), TypeError, "'x' is given twice"),
        (lambda m, x, s: m(x, skp=s), TypeError, "no input 'skp'; it has 'x', 'skip'"),
        (lambda m, x, s: m(x.numpy(), s), TypeError, "'x' must be .* not a tensor"),
        (lambda m, x, s: m(None, s), TypeError, "'x' must be .* None"),
    ],
)
def test_a_wrong_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(load(mlp()), sorus.zeros(5, 4), sorus.zeros(5, 2))


def test_an_error_while_running_names_the_node():
    model = parse("g (float[n] a, float[m] b) => (float[n] y) { [join] y = Add(a, b) }")
    with pytest.raises(RuntimeError, match=r"node 'join' \(Add\)"):
        load(model)(sorus.zeros(2), sorus.zeros(3))


def test_an_initializer_is_the_default_of_its_input():
    model = load(parse("g (float[2] b, float[2] x) => (float[2] y) { y = Add(x, b) }", b=np.float32([1, 2])))
    assert [(v.name, v.has_default) for v in model.inputs] == [("x", False), ("b", True)]
    assert model(sorus.ones(2))[0].tolist() == [2, 3]
    assert model(sorus.ones(2), b=sorus.ones(2))[0].tolist() == [2, 2]


def test_nodes_may_come_in_any_order():
    model = mlp()
    nodes = list(model.graph.node)[::-1]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    x, skip = randn(5, 4), randn(5, 2)
    assert_same(load(model)(sorus.tensor(x), sorus.tensor(skip)), reference(mlp(), x, skip))


def test_outputs_are_contiguous_and_share_no_memory():
    model = parse(
        """g (float[2, 2] x)
        => (float[2, 2] x, float[2, 2] w, int64[2] k, float[2, 2] a, float[2, 2] b, float[2, 2] t) {
            a = Relu(x)
            b = Identity(a)
            t = Transpose(a)
        }""",
        w=np.ones((2, 2), np.float32), k=np.int64([1, 1]),
    )  # fmt: skip
    for module in (load(model), sorus.compile(load(model), fullgraph=True)):
        x = sorus.ones(2, 2)
        with sorus.no_grad():
            for _ in range(3):
                for result in module(x):
                    assert result.is_contiguous() and (result == 1).all()
                    result.zero_()


def test_values_are_freed_at_their_last_use():
    steps = "\n".join(f"v{i + 1} = Neg(v{i})" for i in range(20))
    model, x = load(parse(f"g (float[n] v0) => (float[n] v20) {{ {steps} }}")), sorus.ones(1 << 18)
    before = sorus.memory.stats()["allocated_bytes"]
    sorus.memory.reset_peak_stats()
    model(x)
    assert sorus.memory.stats()["peak_allocated_bytes"] - before <= 2.1 * (1 << 20)


def test_shape_arithmetic_folds_away():
    model = parse("""g (float[n, m, 6] x) => (float[n, k] y) {
        shape = Shape(x)
        zero = Constant<value_ints = [0]>()
        one = Constant<value_ints = [1]>()
        six = Constant<value_ints = [6]>()
        n = Gather(shape, zero)
        m = Gather(shape, one)
        k = Mul(m, six)
        target = Concat<axis = 0>(n, k)
        flat = Reshape(x, target)
        count = Cast<to = 1>(k)
        root = Sqrt(count)
        y = Div(flat, root)
    }""")
    for shape in [(2, 3, 6), (1, 5, 6)]:
        check(model, randn(*shape))
    assert sorus.compile(load(model)).plan(sorus.zeros(2, 3, 6)).num_kernels == 1


def test_a_shape_may_depend_on_data():
    model = parse("""g (float[n] x) => (int64[2] y) {
        where = NonZero(x)
        y = Shape(where)
    }""")
    check(model, np.float32([1, 0, 2]), compiles=False)
    with pytest.raises(RuntimeError, match="fullgraph"):
        sorus.compile(load(model), fullgraph=True)(sorus.ones(3))


def test_only_weights_are_parameters():
    model = parse(
        """g (float[1, 2, 2, 2] x) => (float[1, 2, 4, 1] y) {
            a = BatchNormalization(x, gamma, beta, mean, var)
            scales = Concat<axis = 0>(ones, twos)
            b = Resize(a, , scales)
            c = Add(b, epsilon)
            d = Add(c, mask)
            e = Mul(d, factor)
            f = MatMul(e, w)
            y = Add(f, offset)
        }""",
        gamma=randn(2), beta=randn(2), mean=randn(2), var=np.float32([1, 2]), ones=np.float32([1, 1]),
        twos=np.float32([2, 2]), epsilon=np.float32(1e-5), mask=np.float32([0, 0, 0, -np.inf]), factor=np.float32([2]),
        w=randn(4, 1), offset=np.float32([3]), unused=randn(3),
    )  # fmt: skip
    module = load(model)
    assert [name for name, _ in module.named_parameters()] == ["gamma", "beta", "w", "offset"]
    assert [name for name, _ in module.named_buffers()] == ["mean", "var"]
    check(model, randn(1, 2, 2, 2))


@pytest.mark.filterwarnings("ignore")
def test_weights_that_the_exporter_found_equal_are_trained_apart(tmp_path):
    theirs, x = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Tanh(), torch.nn.LayerNorm(3)).eval(), randn(4, 3)
    torch.onnx.export(theirs, torch.tensor(x), tmp_path / "m.onnx", dynamo=False)
    model = sorus.onnx.load(tmp_path / "m.onnx")
    assert model.info.op_counts["Identity"] == 4
    model(sorus.tensor(x))[0].exp().sum().backward()
    theirs(torch.tensor(x)).exp().sum().backward()
    assert len(list(model.parameters())) == 4
    for name, parameter in theirs.named_parameters():
        assert_same(model.get_parameter(name).grad, parameter.grad.numpy(), 1e-4)
    model.save(tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx")


class Repeated(torch.nn.Module):
    """Layers that start out equal, and one that is called twice."""

    def __init__(self, width):
        super().__init__()
        nn = torch.nn
        block = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.Linear(width, width, False), nn.Tanh())
        self.copies, self.twice = nn.Sequential(block, copy.deepcopy(block)), copy.deepcopy(block)

    def forward(self, x):
        return self.twice(self.twice(self.copies(x)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("width, dynamo, is_external", [(4, False, False), (520, False, True), (4, True, False)])
def test_a_step_of_training_ties_the_weights_that_pytorch_ties(width, dynamo, is_external, tmp_path):
    torch.manual_seed(0)
    theirs, x, path = Repeated(width).eval(), randn(2, 3, width), tmp_path / "m.onnx"
    torch.onnx.export(theirs, (torch.tensor(x),), path, dynamo=dynamo, verbose=False)
    if is_external:
        onnx.save(onnx.load(path), path, save_as_external_data=True)
    model = sorus.onnx.load(path)
    assert len(list(model.parameters())) == len(list(theirs.parameters()))
    assert {"copies.1.1.weight", "twice.0.bias"} <= model.state_dict().keys()
    (model(sorus.tensor(x))[0] * sorus.tensor(x)).mean().backward()
    optim.SGD(model.parameters(), lr=0.1).step()
    (theirs(torch.tensor(x)) * torch.tensor(x)).mean().backward()
    torch.optim.SGD(theirs.parameters(), lr=0.1).step()
    model.save(tmp_path / "tuned.onnx")
    onnx.checker.check_model(tmp_path / "tuned.onnx")
    (y,) = sorus.onnx.load(tmp_path / "tuned.onnx")(sorus.tensor(x))
    assert_same(y, theirs(torch.tensor(x)).detach().numpy(), 1e-4)


class Windowed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shift, self.linear = torch.nn.Parameter(torch.randn(9, 4)), torch.nn.Linear(4, 4, bias=False)

    def forward(self, x):
        return self.linear(x + self.shift[:3]) * torch.arange(4.0).cos()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_table_that_the_exporter_computed_from_no_parameter_is_not_trained(tmp_path):
    torch.onnx.export(Windowed().eval(), (torch.ones(2, 3, 4),), tmp_path / "m.onnx", verbose=False)
    model = sorus.onnx.load(tmp_path / "m.onnx")
    assert sorted(parameter.shape for parameter in model.parameters()) == [(3, 4), (4, 4)]
    assert [buffer.shape for buffer in model.buffers()] == [(4,)]


def test_awkward_names_are_still_parameters():
    names = {"a": "x.y", "b": "x.y.z", "c": "/p..q", "d": "training", "e": "n.forward", "f": "_modules"}
    model = parse("g (float[2] i) => (float[2] o) { o = Sum(i, a, b, c, d, e, f) }", **{k: randn(2) for k in names})
    module = load(rename(model, **names)).eval()
    assert sorted(module.state_dict()) == ["/p__q", "_modules_", "n.forward_", "training_", "x.y", "x_y_z"]
    assert_same(module(sorus.zeros(2)), [6 * randn(2)])


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: sorus.compile(f, fullgraph=True)], ids=["eager", "compiled"])
def test_fine_tuning_follows_pytorch_and_is_saved(wrap, tmp_path):
    model, x, skip = load(mlp()), randn(5, 4), randn(5, 2)
    model.net.get_parameter("0.bias").requires_grad_(False)
    optimizer = optim.SGD(model.parameters(), lr=0.1)

    @wrap
    def step(x, skip):
        model(x, skip)[0].square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    w0, w1 = (torch.tensor(w, requires_grad=True) for w in (randn(3, 4), randn(3, 2)))
    theirs = torch.optim.SGD([w0, w1], lr=0.1)

    def forward():
        return (torch.tensor(x) @ w0.T + torch.tensor(randn(3))).relu() @ w1 * 0.5 + torch.tensor(skip)

    for _ in range(3):
        step(sorus.tensor(x), sorus.tensor(skip))
        theirs.zero_grad()
        forward().square().mean().backward()
        theirs.step()
    model.save(tmp_path / "tuned.onnx")
    onnx.checker.check_model(tmp_path / "tuned.onnx")
    np.testing.assert_allclose(reference(str(tmp_path / "tuned.onnx"), x, skip)[0], forward().detach(), atol=1e-5)


def test_a_compiled_model_sees_changed_and_replaced_weights():
    model, x, skip = load(mlp()), sorus.ones(16, 4), sorus.ones(16, 2)
    compiled, layer = sorus.compile(model, fullgraph=True), model.get_submodule("net.0")
    with sorus.no_grad():
        for change in (
            lambda: None,
            lambda: layer.weight.mul_(2),
            lambda: setattr(layer, "bias", nn.Parameter(sorus.ones(3))),
        ):
            change()
            assert_same(compiled(x, skip), [y.numpy() for y in model(x, skip)])
    layer.bias = nn.Parameter(sorus.ones(1))
    with pytest.raises(ValueError, match=r"'net.0.bias' must be a tensor of shape \[3\]"):
        model(x, skip)


def test_a_copy_has_its_own_weights():
    model, x, skip = load(mlp()), sorus.tensor(randn(5, 4)), sorus.zeros(5, 2)
    twin = copy.deepcopy(model)
    nn.init.zeros_(twin.get_parameter("onnx::MatMul_7"))
    assert not twin(x, skip)[0].any() and model(x, skip)[0].any()


def test_saving_keeps_all_else(tmp_path):
    model = mlp()
    model.doc_string, model.graph.node[0].doc_string, model.model_version = "About", "First", 3
    helper.set_model_props(model, {"author": "someone"})
    model.graph.initializer.extend([
        numpy_helper.from_array(np.uint16([1, 65535]), "narrow"),
        numpy_helper.from_array(np.array([True, False]), "flags"),
        numpy_helper.from_array(np.array(["a"], object), "words"),
    ])  # fmt: skip
    load(model).double().save(tmp_path / "again.onnx")
    again = onnx.load(tmp_path / "again.onnx")
    assert onnx.printer.to_text(again) == onnx.printer.to_text(model)
    assert again.graph.node[0].doc_string == "First"


@pytest.mark.parametrize("is_raw", [False, True])
@pytest.mark.parametrize(
    "name", sorted(set(TensorProto.DataType.keys()) - {"UNDEFINED", "STRING", "COMPLEX64", "COMPLEX128"})
)
def test_every_element_type_is_read(name, is_raw):
    number = getattr(TensorProto, name)
    dtype = helper.tensor_dtype_to_np_dtype(number)
    if name.startswith(("FLOAT8", "FLOAT6", "FLOAT4")):
        values = np.arange(1 << int(name[5]), dtype=np.uint8).view(dtype)
    else:
        values = np.int64([0, 1, -1, 100, -7]).astype(dtype)
    if is_raw:
        tensor = numpy_helper.from_array(values, "t")
    else:
        tensor = helper.make_tensor("t", number, values.shape, values)
    graph = helper.make_graph([], "g", [], [helper.make_tensor_value_info("t", number, None)], [tensor])
    (result,) = sorus.onnx.backend.prepare(helper.make_model(graph)).run([])
    assert result.dtype == dtype
    np.testing.assert_array_equal(result.astype(np.float64), numpy_helper.to_array(tensor).astype(np.float64))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer_is_made_dense(indices):
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, s) }")
    values = numpy_helper.from_array(np.float32([7, 8]), "s")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    )
    assert load(model)(sorus.zeros(2, 3))[0].tolist() == [[0, 7, 0], [0, 0, 8]]


def test_inspect_describes_a_model_that_cannot_run():
    model = parse(
        "g (seq(float[n]) s, optional(uint16) o) => (string[?] y) { t = local.Strange(s, w)\n y = Relu(t) }",
        w=randn(2, 3),
    )
    info = sorus.onnx.inspect(model.SerializeToString())
    assert [str(v) for v in info.inputs + info.outputs] == ["sequence<float32[n]>", "optional<uint16[]>", "string[?]"]
    assert (info.op_counts, info.unsupported_ops) == ({"Relu": 1, "local.Strange": 1}, ["local.Strange"])
    assert (info.opsets, info.weight_count, info.weight_bytes) == ({"": 18, "local": 1}, 6, 24)


def test_the_back_end():
    backend, x, skip = sorus.onnx.backend, randn(5, 4), randn(5, 2)
    expected = reference(mlp(), x, skip)
    np.testing.assert_allclose(backend.run_model(mlp(), [x, skip])[0], expected[0], atol=1e-5)
    np.testing.assert_allclose(backend.prepare(mlp()).run({"skip": skip, "x": x})["h"], expected[1], atol=1e-5)
    assert backend.run_node(helper.make_node("Neg", ["a"], ["b"]), [np.int32([1])])[0].tolist() == [-1]
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    assert backend.is_compatible(mlp()) and not backend.is_compatible(parse("g (float x) => (float y) { y = No(x) }"))
    with pytest.raises(TypeError, match="'x' must be float32"):
        backend.run_model(mlp(), [x.astype(np.float64), skip])


def test_only_the_back_end_needs_the_onnx_package():
    script = (
        "import sys, sorus; assert 'sorus.onnx' not in sys.modules; sorus.onnx.load; assert 'onnx' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
